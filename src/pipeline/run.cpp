#include <algorithm>

#include "base/error.h"
#include "base/own_files.h"
#include "data/carry.h"
#include "data/clips.h"
#include "data/samples.h"
#include "data/synthetic_samples.h"
#include "engine/spool.h"
#include "formats/numpy/numpy.h"
#include "model/checkpoint.h"
#include "pipeline/built_models.h"
#include "pipeline/commands.h"
#include "pipeline/conversion.h"
#include "pipeline/option_checks.h"
#include "pipeline/outputs.h"
#include "pipeline/protected_files.h"
#include "pipeline/recognizers.h"
#include "report/verdict_text.h"
#include "snugfit/snugfit.h"

namespace snugfit {
namespace {

std::unique_ptr<Runner> runner_for(std::shared_ptr<Model> stored, const RunRequest& request) {
  const ModelPtr model =
      built_whole({.models = {Source{std::move(stored)}}}, request).models[0].model;
  return in_context(model->path.native(), [&] {
    return std::move(
        runners_for(*with_input_shapes(as_runnable(model, request), request), {}).front());
  });
}

/// Whether snugfit wrote the file, and all its arrays are named after this runner's outputs.
bool is_result_of(const Runner& runner, const fs::path& file) {
  if (!fs::is_regular_file(file) || !is_own(file)) return false;
  return std::ranges::all_of(numpy::read_npz(file), [&](const NamedTensor& array) {
    return std::ranges::any_of(runner.outputs, [&](const std::string& output) {
      return array.name == output || array.name.ends_with("/" + output);
    });
  });
}

void write_npz(const std::vector<NamedTensor>& arrays, const StagedOutput& output) {
  auto model = std::make_shared<Model>();
  for (const auto& [name, tensor] : arrays)
    model->constants.push_back(checkpoint_constant(name, tensor));
  const std::vector<Assignment> kept(arrays.size());
  numpy::npz_format().writer(model, {})->lay_out(kept).write(output, {});
}

RunResult run_for_arrays(const std::shared_ptr<Model>& model, const fs::path& output,
                         const RunRequest& request, const Monitor& monitor) {
  if (!output.empty() && extension_of(output) != ".npz")
    fail("{}: outputs are written as an .npz", output.string());
  const std::unique_ptr<Runner> runner = runner_for(model, request);
  // A result that was written among its samples is no sample when the command runs again.
  const bool is_repeated = fs::is_directory(request.inputs) && is_result_of(*runner, output);
  std::vector<fs::path> read =
      is_repeated ? std::vector<fs::path>() : files_within({request.inputs});
  read.insert(read.end(), model->files.begin(), model->files.end());
  Outputs outputs;
  if (!output.empty()) require_replaceable(output, {}, read, request.in_place);
  const StagedOutput* staged = output.empty() ? nullptr : &outputs.stage_named(output);

  RunResult result{.model = model->path,
                   .output = output,
                   .runtime = runner->runtime,
                   .warnings = model->warnings};
  const Samples samples = request.inputs.empty()
                              ? synthetic_samples(*runner, request.carry, result.warnings)
                              : read_samples(request.inputs, runner->inputs, model->path,
                                             /*splits_batches=*/false, is_repeated ? output : "");
  result.inputs = samples.origin;
  result.samples = std::ssize(samples.samples);
  Spool spool;
  std::vector<NamedTensor> arrays;
  in_context(result.model, [&] {
    run_samples(*runner, samples, request.carry, [&](size_t i, const Sample& values) {
      const std::string& sample = samples.names[i];
      const std::string prefix = result.samples == 1 ? ""
                                                     : (sample.ends_with(']') || samples.synthetic
                                                            ? fmt::to_string(i)
                                                            : fs::path(sample).stem().string()) +
                                                           "/";
      for (const std::string& name : runner->outputs)
        arrays.push_back({prefix + name, spool.keep(values.at(name))});
      if (monitor.progress)
        monitor.progress("running", static_cast<int64_t>(i) + 1, result.samples);
    });
  });
  for (const auto& [name, tensor] : arrays) {
    Port& port = result.arrays.emplace_back(Port{name, std::string(name_of(tensor.dtype()))});
    for (const int64_t size : tensor.shape()) port.shape.push_back(fmt::to_string(size));
  }
  if (staged != nullptr) write_npz(arrays, *staged);
  outputs.commit();
  return result;
}

void add_transcripts(const RecognizerModels& recognizer, const RunRequest& request,
                     const Monitor& monitor, RunResult& result) {
  if (!request.carry.empty()) fail("--carry does nothing for a recognizer, whose states are wired");
  language_for(recognizer.recognizer(), request.language);
  const Samples clips = read_clips(request.inputs, recognizer.recognizer().sample_rate);
  Transcriber transcriber = std::move(Transcriber::for_each_mode(recognizer, {}).front());
  result.transcripts = transcriber.transcribe(
      clips, {.language = request.language, .progress = [&](size_t done, size_t total) {
                if (monitor.progress)
                  monitor.progress("transcribing", static_cast<int64_t>(done),
                                   static_cast<int64_t>(total));
              }});
  result.runtime = transcriber.runtime();
  result.inputs = clips.origin;
  result.samples = std::ssize(clips.samples);
  if (!recognizer.vocabulary)
    result.warnings.emplace_back("the model comes with no vocabulary, so tokens are shown as ids");
}

void write_transcripts(RunResult& result, const StagedOutput& staged) {
  const std::string extension = extension_of(result.output);
  if (extension == ".txt") return staged.write(bytes_of(transcripts_text(result.transcripts)));
  if (extension == ".json") return staged.write(bytes_of(to_json(result) + "\n"));
  std::vector<NamedTensor> arrays;
  for (const Transcript& transcript : result.transcripts) {
    const Shape shape{std::ssize(transcript.tokens)};
    arrays.push_back({result.samples == 1 ? "tokens" : transcript.sample + "/tokens",
                      Tensor::of(DType::Int64, shape, transcript.tokens)});
    result.arrays.push_back({arrays.back().name, "int64", {fmt::to_string(shape[0])}});
  }
  write_npz(arrays, staged);
}

RunResult run_for_words(const RecognizerModels& recognizer, const Sources& sources,
                        RunResult result, const RunRequest& request, const Monitor& monitor) {
  Outputs outputs;
  const StagedOutput* staged = nullptr;
  if (const fs::path output = result.output; !output.empty()) {
    const std::string extension = extension_of(output);
    if (extension != ".txt" && extension != ".json" && extension != ".npz")
      fail("{}: transcripts are written as .txt or .json, and their tokens as .npz", result.output);
    std::vector<fs::path> read = sources.side_files;
    for (const Source& source : sources.models)
      std::ranges::copy(source.model->files, std::back_inserter(read));
    for (const fs::path& clip : clip_files(request.inputs))
      read.insert(read.end(), {clip, fs::path(clip).replace_extension(".txt")});
    std::erase_if(read, [](const fs::path& file) { return !fs::exists(file); });
    require_replaceable(output, {}, read, request.in_place);
    staged = &outputs.stage_named(output);
  }
  for (const Source& source : sources.models)
    std::ranges::copy(source.model->warnings, std::back_inserter(result.warnings));
  add_transcripts(recognizer, request, monitor, result);
  if (staged != nullptr) write_transcripts(result, *staged);
  outputs.commit();
  return result;
}

}  // namespace

std::vector<NamedTensor> run_arrays(const fs::path& path, const Sample& inputs,
                                    const RunRequest& request) {
  const std::unique_ptr<Runner> runner = runner_for(open_model(path, request), request);
  std::vector<NamedTensor> arrays;
  run_samples(*runner, {{inputs}, {"inputs"}}, request.carry, [&](size_t, const Sample& outputs) {
    for (const std::string& name : runner->outputs) arrays.push_back({name, outputs.at(name)});
  });
  return arrays;
}

RunResult run_model(const fs::path& path, const fs::path& output, const RunRequest& request,
                    const Monitor& monitor) {
  if (output.empty() && request.in_place) fail("--in-place does nothing without -o");
  const Sources sources = open_sources({path}, request);
  require_options_suit_sources(sources.models, request);
  const std::optional<RecognizerModels> recognizer = recognizer_to_run(sources, request);
  if (!recognizer || !holds_clips(request.inputs)) {
    if (recognizer && sources.models.size() > 1)
      fail("{}: is a recognizer, so pass speech with --inputs, or name a part such as {}",
           path.string(), recognizer->parts.front()->path.string());
    if (!request.language.empty())
      fail("--language needs a recognizer that snugfit built, and speech to run it on");
    return run_for_arrays(only_model(sources, path), output, request, monitor);
  }
  // A CTC model in one piece has outputs of its own, which an .npz then gets.
  const bool has_own_arrays =
      sources.models.size() == 1 && recognizer->recognizer().decoding == Decoding::Ctc;
  const bool writes_arrays = has_own_arrays && extension_of(output) == ".npz";
  RunResult words{.model = named_path(path), .output = writes_arrays ? "" : output};
  if (!writes_arrays) return run_for_words(*recognizer, sources, words, request, monitor);
  if (recognizer->vocabulary) add_transcripts(*recognizer, request, monitor, words);
  RunResult result = run_for_arrays(only_model(sources, path), output, request, monitor);
  result.transcripts = std::move(words.transcripts);
  return result;
}

}  // namespace snugfit
