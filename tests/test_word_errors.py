"""Running a recognizer that declares its wiring, and judging it by its words."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile

import snugfit
from support import toy_recognizers as toy
from support.cli import refusal, report, run, size_of
from support.speech_corpora import word_errors
from test_speech import write_recognizer

SPEECH = "--inputs", "speech"


def heard(model):
    return [each["text"] for each in report("run", model, *SPEECH)["transcripts"]]


def test_run_prints_transcripts_and_writes_them_on_request():
    toy.write_ctc("app")
    texts = toy.write_speech("speech", 2)
    assert run("run", "app", "--inputs", "speech/1.wav").stdout == texts[1] + "\n"
    listing = f"0.wav: {texts[0]}\n1.wav: {texts[1]}\n"
    assert run("run", "app", *SPEECH, "-o", "out.txt").stdout == listing
    assert Path("out.txt").read_text() == listing
    run("run", "app", *SPEECH, "-o", "out.json")
    assert json.loads(Path("out.json").read_text())["transcripts"][1]["text"] == texts[1]
    run("run", "app", *SPEECH, "-o", "out.npz")
    assert toy.text_of(np.load("out.npz")["0.wav/tokens"]) == texts[0]
    for kept in ("speech/0.txt", "app/tokens.txt"):
        assert kept in refusal("run", "app", *SPEECH, "-o", kept)
    assert "as .txt or .json" in refusal("run", "app", *SPEECH, "-o", "out.srt")
    assert "pass speech with --inputs" in refusal("run", "app")
    assert "cannot be told a language" in refusal("run", "app", *SPEECH, "--language", "en")


@pytest.mark.parametrize("form", ["onnx", "mnn", "mlpackage"])
def test_a_written_folder_reads_back_under_any_name_and_compresses_again(form):
    texts = toy.write_speech("speech", 2)
    run("compress", toy.write_ctc("app"), "-o", "a", "--format", form, "--name", "{bits}_{stem}")
    assert heard("a") == texts
    if form == "mnn":
        assert "cannot be rewritten" in refusal("compress", "a", "-o", "b")
        return
    again = report("compress", "a", "-o", "b", "--scheme", "int4", *SPEECH)
    assert again["comparison"]["transcripts"]["rates"]["candidate"] == 0
    assert heard("b") == texts


def test_a_long_clip_is_cut_where_it_is_quiet():
    """A window holds 64 frames. Only the pauses lie on the frames' borders after a cut."""
    toy.write_ctc("app")
    sentences = [np.arange(i, i + 24) for i in (0, 30, 60)]
    pause = np.zeros(8 * toy.FRAME, np.float32)
    sound = np.concatenate([part for s in sentences for part in (toy.sound_of(s)[:-128], pause)])
    soundfile.write("long.wav", sound, 16000, "FLOAT")
    [transcript] = report("run", "app", "--inputs", "long.wav")["transcripts"]
    spoken = [token for token in transcript["tokens"] if token != 0]  # silence ties on the first
    assert spoken == [token for s in sentences for token in s if token != 0]


def test_rates_interval_and_worse_clips_follow_from_the_transcripts():
    truths = toy.write_speech("speech", 30, noise=0.3)
    sides = heard(toy.write_ctc("source")), heard(toy.write_ctc("other", swapped=range(0, 12, 2)))
    before, after = (np.array(list(map(word_errors, truths, side))) for side in sides)
    result = report("verify", "source", "other", *SPEECH, status=1)
    rates = result["transcripts"]["rates"]
    assert 0 < rates["reference"] == before.sum() / 600
    assert rates["candidate"] == after.sum() / 600
    assert (rates["clips"], rates["worse_clips"]) == (30, (after > before).sum())
    draws = np.random.default_rng(0).choice(after - before, (4000, 30)).sum(1) / 600
    low, high = np.percentile(draws, [2.5, 97.5])
    assert rates["added_low"] <= low + 0.002
    assert high - 0.002 <= rates["added_high"] < high + (high - low) / 2
    assert "word error rate rises" in result["failures"][0]
    assert "95% interval" in run("verify", "source", "other", *SPEECH, status=1).stdout
    assert report("verify", "source", "other", *SPEECH, "--max-wer", 100 * rates["added"] + 0.01)
    run("verify", "source", "other", *SPEECH, "--max-wer", 100 * rates["added"] - 0.01, status=1)


def test_without_transcripts_nothing_is_called_an_error_rate():
    toy.write_speech("speech", 4, transcripts=False)
    toy.write_ctc("source")
    toy.write_ctc("other", swapped=range(0, 40, 2))
    text = run("verify", "source", "other", *SPEECH, "--report", "r.html", status=1).stdout
    assert "words changed" in text
    assert "error rate" not in (text + Path("r.html").read_text()).lower()


def test_a_few_words_are_said_to_be_too_few():
    toy.write_speech("speech", 1, words=6)
    result = report("verify", toy.write_ctc("app"), "app", *SPEECH)
    assert "6 words, too few to tell" in result["doubts"][0]
    assert result["transcripts"]["rates"]["added_high"] > 0.3


@pytest.mark.parametrize(
    ("said", "written"),
    [
        ("dont stop now", "\ufeffDon\u2019t… STOP,\r\n\r\n(now)!\r\n"),
        ("žluťoučký kůň", "ŽLUŤOUČKÝ\u00a0KŮŇ"),
        ("今天 天气", "今天天气。"),
    ],
)
def test_case_punctuation_and_spacing_count_for_nothing(said, written):
    toy.write_ctc("app")
    tokens = Path("app/tokens.txt").read_text("utf-8")
    for i, word in enumerate(said.split()):
        tokens = tokens.replace(toy.WORDS[i], word)
    Path("app/tokens.txt").write_text(tokens, "utf-8-sig", newline="\r\n")
    soundfile.write("a.wav", toy.sound_of([*range(len(said.split())), *[toy.BLANK] * 4]), 16000)
    Path("a.txt").write_bytes(written.encode())
    truth = report("verify", "app", "app", "--inputs", "a.wav")["transcripts"]["truth"]
    assert truth["reference_errors"] == 0
    assert truth["words"] == (4 if "天" in said else len(said.split()))


def test_bad_audio_a_missing_transcript_and_a_missing_part_are_named():
    toy.write_speech("speech", 3)
    toy.write_ctc("app")
    commands = [
        ("verify", "app", "app", *SPEECH),
        ("compress", "app", "-o", "out", "--calibrate", "speech"),
        ("sweep", "app", "-o", "out", *SPEECH),
    ]
    Path("speech/1.txt").unlink()
    for command in commands:
        assert "speech/1.txt: this transcript is missing" in refusal(*command)
    assert len(heard("app")) == 3

    commands.append(("run", "app", *SPEECH))
    for sound, cause in [([], "holds no sound"), ([0, np.nan], "holds NaNs"), (None, "cannot be")]:
        soundfile.write("speech/1.wav", np.float32(sound or []), 16000, "FLOAT")
        if sound is None:
            Path("speech/1.wav").write_text("<html>")
        for command in commands:
            assert f"speech/1.wav: {cause}" in refusal(*command)

    for name, cause in [("tokens.txt", "lacks tokens.txt"), ("toy_head.onnx", "lacks the head")]:
        Path("app", name).unlink()
        for command in commands:
            assert f"app: {cause}" in refusal(*command)
    run("compress", "app/toy_encoder.onnx", "-o", "encoder.onnx")


def test_a_description_from_a_later_version_is_refused():
    model = onnx.load(f"{toy.write_ctc('app')}/toy_head.onnx")
    model.metadata_props[0].value = '{"version": 2}'
    onnx.save(model, "app/toy_head.onnx")
    assert "needs a newer snugfit" in refusal("run", "app")


def test_wiring_is_guessed_only_for_other_tools_folders_and_says_so():
    write_recognizer("theirs", np.eye(4))
    soundfile.write("a.wav", np.eye(4)[[0, 3, 1, 3, 2, 3, 0, 3]].ravel() / 2, 16000)
    assert "was guessed" in run("verify", "theirs", "theirs", "--inputs", "a.wav").stderr
    sound = np.resize(toy.sound_of([1, 2, 3]), (1, 64 * toy.FRAME))
    np.savez("a.npz", sound=sound, count=[6 * toy.FRAME])
    result = report("verify", toy.write_ctc("ours"), "ours", "--inputs", "a.npz")
    assert (result["transcripts"]["words"], result["warnings"]) == (3, [])


def test_a_sweep_gives_and_plots_word_errors_by_size():
    toy.write_speech("speech", 10, noise=0.3)
    schemes = "--scheme", "int8,ternary"
    text = run("sweep", toy.write_ctc("app"), "-o", "out", *schemes, *SPEECH, "--report", "r.html")
    assert text.stdout.count("95% interval") == 2
    summary = json.loads(Path("out/quantization_summary.json").read_text())
    wide, narrow = (summary[name]["encoder"]["word_error_rates"] for name in ("int8", "ternary"))
    assert wide["candidate"] < narrow["candidate"]
    assert (
        narrow == report("verify", "app", "out/ternary", *SPEECH, status=1)["transcripts"]["rates"]
    )
    plot = (
        Path("r.html").read_text().partition("Word error rate, by size")[2].partition("</svg>")[0]
    )
    assert plot.count("<circle") == 3


def test_calibration_holds_out_whole_clips():
    toy.write_speech("speech", 8, words=90, transcripts=False)  # of three or more windows each
    options = "--scheme", "int4", "--calibrate", "speech"
    result = report("compress", toy.write_ctc("app"), "-o", "out", *options)
    assert result["comparison"]["cases"] == 1
    for part in result["models"]:
        assert part["calibration"]["held_out"] >= 3
        assert part["calibration"]["samples"] >= 21


@pytest.mark.parametrize("option", ["--calibrate", "--inputs"])
def test_max_wer_finds_a_smaller_model_for_a_looser_limit(option):
    toy.write_speech("speech", 36, noise=0.25)
    toy.write_ctc("app")
    for limit in (0.5, 40):
        result = report(
            "compress", "app", "-o", f"out{limit}", "--max-wer", limit, option, "speech"
        )
        assert result["comparison"]["transcripts"]["rates"]["added"] <= limit / 100
        assert result["comparison"]["cases"] == (12 if option == "--calibrate" else 18)
    assert size_of("out40") < size_of("out0.5") < size_of("app") / 2


def test_the_final_check_of_max_wer_has_clips_that_the_search_never_saw():
    """The search sees only clean clips, on which the narrowest weights make no error."""
    toy.write_speech("speech", 12)
    toy.write_speech("noisy", 12, noise=0.3)
    for i in range(1, 12, 2):
        shutil.copy(f"noisy/{i}.wav", "speech")
    command = "compress", toy.write_ctc("app"), "-o", "out", "--max-wer", 0.5, *SPEECH
    assert "held-out part of speech" in refusal(*command, status=1)


def test_max_wer_needs_words():
    toy.write_speech("speech", 1)
    command = "compress", toy.write_ctc("app"), "-o", "out", "--max-wer"
    assert "needs --inputs or --calibrate" in refusal(*command, 1)
    assert "0 or more" in refusal(*command[:-1], "--max-wer=-1", *SPEECH)
    assert "has 1 clip, but --max-wer needs 3" in refusal(*command, 1, "--calibrate", "speech")
    np.savez("a.npz", x=np.ones((1, 64, toy.FRAME), np.float32))
    head = "app/toy_head.onnx"
    assert "needs a recognizer" in refusal(
        "verify", head, head, "--inputs", "a.npz", "--max-wer", 1
    )
    assert snugfit.verify("app", "app", inputs="speech", max_wer=1)
