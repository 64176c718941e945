// `./dev generate` writes this file from the public headers.

void to_json(Json& json, const Port& value) {
  json["name"] = value.name;
  json["dtype"] = value.dtype;
  json["shape"] = value.shape;
  json["function"] = value.function;
}

void to_json(Json& json, const TensorInfo& value) {
  json["name"] = value.name;
  json["shape"] = value.shape;
  json["encoding"] = value.encoding;
  json["bytes"] = value.bytes;
  json["bits_per_weight"] = value.bits_per_weight;
  json["is_weight"] = value.is_weight;
  json["aliases"] = value.aliases;
}

void to_json(Json& json, const OpCount& value) {
  json["op"] = value.op;
  json["count"] = value.count;
}

void to_json(Json& json, const OpGroup& value) {
  json["reason"] = value.reason;
  json["count"] = value.count;
  json["names"] = value.names;
}

void to_json(Json& json, const ModelInfo& value) {
  json["path"] = value.path;
  json["format"] = value.format;
  json["bytes"] = value.bytes;
  json["minimum_os"] = value.minimum_os;
  json["minimum_runtime"] = value.minimum_runtime;
  json["parameters"] = value.parameters;
  json["inputs"] = value.inputs;
  json["outputs"] = value.outputs;
  json["states"] = value.states;
  json["tensors"] = value.tensors;
  json["ops"] = value.ops;
  json["off_neural_engine"] = value.off_neural_engine;
  json["warnings"] = value.warnings;
}

void to_json(Json& json, const SampleError& value) {
  json["sample"] = value.sample;
  json["error"] = value.error;
}

void to_json(Json& json, const Measure& value) {
  json["name"] = value.name;
  json["value"] = value.value;
  json["limit"] = value.limit;
  json["within_limit"] = value.within_limit;
}

void to_json(Json& json, const Comparison& value) {
  json["name"] = value.name;
  json["runtime"] = value.runtime;
  json["kind"] = value.kind;
  json["verdict"] = value.verdict;
  json["measures"] = value.measures;
  json["error"] = value.error;
  json["max_difference"] = value.max_difference;
  json["snr_db"] = value.snr_db;
  json["cosine"] = value.cosine;
  json["decisions"] = value.decisions;
  json["changed_decisions"] = value.changed_decisions;
  json["changed_samples"] = value.changed_samples;
  json["new_non_finite"] = value.new_non_finite;
  json["lost_non_finite"] = value.lost_non_finite;
  json["shape_mismatch"] = value.shape_mismatch;
  json["first_broken_sample"] = value.first_broken_sample;
  json["worst_sample"] = value.worst_sample;
  json["worst_error"] = value.worst_error;
  json["worst_samples"] = value.worst_samples;
}

void to_json(Json& json, const Counterexample& value) {
  json["index"] = value.index;
  json["inputs"] = value.inputs;
  json["expected"] = value.expected;
  json["actual"] = value.actual;
}

void to_json(Json& json, const WordChange& value) {
  json["sample"] = value.sample;
  json["reference"] = value.reference;
  json["candidate"] = value.candidate;
}

void to_json(Json& json, const TrueWordErrors& value) {
  json["words"] = value.words;
  json["reference_errors"] = value.reference_errors;
  json["candidate_errors"] = value.candidate_errors;
}

void to_json(Json& json, const WordErrorRates& value) {
  json["reference"] = value.reference;
  json["candidate"] = value.candidate;
  json["added"] = value.added;
  json["added_low"] = value.added_low;
  json["added_high"] = value.added_high;
  json["clips"] = value.clips;
  json["worse_clips"] = value.worse_clips;
  json["better_clips"] = value.better_clips;
}

void to_json(Json& json, const Transcripts& value) {
  json["words"] = value.words;
  json["word_errors"] = value.word_errors;
  json["word_error_rate"] = value.word_error_rate;
  json["changes"] = value.changes;
  json["truth"] = value.truth;
  json["rates"] = value.rates;
  json["measures"] = value.measures;
}

void to_json(Json& json, const VerifyResult& value) {
  json["reference"] = value.reference;
  json["candidate"] = value.candidate;
  json["kind"] = value.kind;
  json["verdict"] = value.verdict;
  json["passed"] = value.passed;
  json["failures"] = value.failures;
  json["doubts"] = value.doubts;
  json["runtime"] = value.runtime;
  json["inputs"] = value.inputs;
  json["synthetic"] = value.synthetic;
  json["cases"] = value.cases;
  json["max_error"] = value.max_error;
  json["error"] = value.error;
  json["outputs"] = value.outputs;
  json["first_layer"] = value.first_layer;
  json["transcripts"] = value.transcripts;
  json["wrong_cases"] = value.wrong_cases;
  json["whole_domain"] = value.whole_domain;
  json["smallest_logit"] = value.smallest_logit;
  json["counterexamples"] = value.counterexamples;
  json["bytes"] = value.bytes;
  json["passed_units"] = value.passed_units;
  json["units"] = value.units;
  json["warnings"] = value.warnings;
}

void to_json(Json& json, const Transcript& value) {
  json["sample"] = value.sample;
  json["text"] = value.text;
  json["language"] = value.language;
  json["tokens"] = value.tokens;
}

void to_json(Json& json, const RunResult& value) {
  json["model"] = value.model;
  json["output"] = value.output;
  json["runtime"] = value.runtime;
  json["inputs"] = value.inputs;
  json["samples"] = value.samples;
  json["arrays"] = value.arrays;
  json["transcripts"] = value.transcripts;
  json["warnings"] = value.warnings;
}

void to_json(Json& json, const ModelProfile& value) {
  json["model"] = value.model;
  json["runtime"] = value.runtime;
  json["bytes"] = value.bytes;
  json["inputs"] = value.inputs;
  json["samples"] = value.samples;
  json["load_seconds"] = value.load_seconds;
  json["first_run_seconds"] = value.first_run_seconds;
  json["run_seconds"] = value.run_seconds;
  json["peak_bytes"] = value.peak_bytes;
  json["note"] = value.note;
}

void to_json(Json& json, const ProfileResult& value) {
  json["machine"] = value.machine;
  json["profiles"] = value.profiles;
  json["warnings"] = value.warnings;
}

void to_json(Json& json, const EveningResult& value) {
  json["layers"] = value.layers;
  json["float_activation_layers"] = value.float_activation_layers;
}

void to_json(Json& json, const CalibrationResult& value) {
  json["samples"] = value.samples;
  json["held_out"] = value.held_out;
  json["layers"] = value.layers;
  json["error_before"] = value.error_before;
  json["error_after"] = value.error_after;
  json["used"] = value.used;
}

void to_json(Json& json, const Float16Result& value) {
  json["ops"] = value.ops;
  json["float32_ops"] = value.float32_ops;
  json["float32_share"] = value.float32_share;
  json["in_float32"] = value.in_float32;
  json["rescaled_values"] = value.rescaled_values;
  json["trial_inputs"] = value.trial_inputs;
  json["trial_error"] = value.trial_error;
}

void to_json(Json& json, const TensorResult& value) {
  to_json(json, static_cast<const TensorInfo&>(value));
  json["encoding_before"] = value.encoding_before;
  json["bytes_before"] = value.bytes_before;
  json["changed"] = value.changed;
  json["error"] = value.error;
  json["note"] = value.note;
}

void to_json(Json& json, const WriteResult& value) {
  json["input"] = value.input;
  json["output"] = value.output;
  json["format"] = value.format;
  json["dry_run"] = value.dry_run;
  json["bytes_before"] = value.bytes_before;
  json["bytes_after"] = value.bytes_after;
  json["bits_per_weight"] = value.bits_per_weight;
  json["minimum_os_before"] = value.minimum_os_before;
  json["minimum_os"] = value.minimum_os;
  json["minimum_runtime"] = value.minimum_runtime;
  json["weight_error"] = value.weight_error;
  json["worst_tensor"] = value.worst_tensor;
  json["worst_error"] = value.worst_error;
  json["float16"] = value.float16;
  json["float_bytes_in_memory"] = value.float_bytes_in_memory;
  json["evening"] = value.evening;
  json["calibration"] = value.calibration;
  json["recipe"] = value.recipe;
  json["comparison"] = value.comparison;
  json["tensors"] = value.tensors;
  json["models"] = value.models;
  json["side_files"] = value.side_files;
  json["warnings"] = value.warnings;
}

void to_json(Json& json, const Variant& value) {
  to_json(json, static_cast<const WriteResult&>(value));
  json["name"] = value.name;
  json["scheme"] = value.scheme;
  json["profiles"] = value.profiles;
  json["suits_neural_engine"] = value.suits_neural_engine;
}

void to_json(Json& json, const SweepResult& value) {
  json["output"] = value.output;
  json["summary"] = value.summary;
  json["components"] = value.components;
  json["variants"] = value.variants;
  json["machine"] = value.machine;
  json["source_profiles"] = value.source_profiles;
  json["recommended"] = value.recommended;
  json["recommendation"] = value.recommendation;
}
