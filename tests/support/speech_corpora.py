"""Recorded speech with its transcripts, from Debian's packages. Each corpus is a list of clips."""

import gzip
import re
import shutil
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

from .cache import debian_package

SAMPLE_RATE = 16_000
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


@dataclass(frozen=True)
class Clip:
    name: str
    file: Path
    text: str
    group: str
    """Its voice or its level of the game. Split a corpus by this, never by neighbouring clip."""

    @property
    def seconds(self):
        return soundfile.info(self.file).duration

    def audio(self):
        """Mono, at 16 kHz and 16 bits, as a recording would be.

        Resampled as floats, a telephone clip has mel bands that hold nothing but rounding noise,
        which Parakeet's normalization magnifies.
        """
        sound, rate = soundfile.read(self.file, dtype="float32", always_2d=True)
        return np.round(soxr.resample(sound.mean(1), rate, SAMPLE_RATE) * 2**15) / 2**15


@dataclass(frozen=True)
class Passage:
    """Clips that are played one after another."""

    clips: tuple[Clip, ...]

    @property
    def name(self):
        return self.clips[0].name

    @property
    def text(self):
        return " ".join(clip.text for clip in self.clips)

    def audio(self):
        return np.concatenate([clip.audio() for clip in self.clips])


def readings():
    """Ten English clips at 16 kHz, from pocketsphinx-testdata: a novel, and the names of cards."""
    data = debian_package("pocketsphinx-testdata") / "usr/share/pocketsphinx/test/data"
    return [
        Clip(name, listing.parent / f"{name}.wav", text, listing.parent.name)
        for listing in (data / "librivox/transcription", data / "cards/cards.transcription")
        for text, name in re.findall(r"<s> (.*?) +</s> \((.*)\)", listing.read_text())
    ]


def as_spoken(text):
    """English text with the keys of a telephone as words, and without remarks in brackets."""
    text = re.sub(r"\(.*?\)", "", text).replace("*", "star").replace("#", "pound")
    return re.sub(r"(?<![\w.])\d(?!\w|\.\d)", lambda digit: DIGITS[int(digit[0])], text)


def telephone_prompts(language="en", least_words=4, rewrite=str):
    """Asterisk's prompts at 8 kHz, in en, es, fr, it or ru. Each language has one voice.

    Prompts with digits or stage directions are left out, since their text is not what is said.
    `rewrite` is applied to each text before that.
    """
    package = f"asterisk-core-sounds-{language}"
    [listing] = debian_package(package).rglob("core-sounds-*.txt.gz")
    [voice] = (debian_package(f"{package}-wav") / "usr/share/asterisk/sounds").iterdir()
    lines = gzip.decompress(listing.read_bytes()).decode("utf-8-sig")
    texts = {name: rewrite(text) for name, text in re.findall(r"^([\w/-]+): (.*)$", lines, re.M)}
    return [
        Clip(f"{language}-{name.replace('/', '-')}", file, text.strip(), voice.name)
        for name, text in texts.items()
        if (file := voice / f"{name}.wav").exists() and is_spoken(text, least_words)
    ]


def czech_dialogue(least_words=4):
    """The acted lines of the game Fish Fillets, in several voices. The text is its subtitles."""
    game = "usr/share/games/fillets-ng"
    sounds = debian_package("fillets-ng-data-cs") / game / "sound"
    clips = []
    for script in sorted(
        (debian_package("fillets-ng-data") / game).glob("script/*/dialogs_cs.lua")
    ):
        level = script.parent.name
        lines = re.findall(r'dialogId\("(.*?)",.*\s*dialogStr\("(.*)"\)', script.read_text("utf-8"))
        clips += [
            Clip(f"{level}-{name}", file, text, level)
            for name, text in dict(lines).items()
            if (file := sounds / level / "cs" / f"{name}.ogg").exists()
            and is_spoken(text, least_words)
        ]
    return clips


def is_spoken(text, least_words):
    return len(words(text)) >= least_words and not re.search(r"[\d\[(<*#%\\]", text)


def spread(clips, count, longest_seconds=10):
    """`count` of the clips that are short enough, taken evenly from the whole list."""
    short = [clip for clip in clips if clip.seconds <= longest_seconds]
    assert len(short) >= count, f"only {len(short)} clips are short enough"
    return [short[i * len(short) // count] for i in range(count)]


def passages(clips, least_words, longest_seconds):
    """The first clips that are short enough, joined in order, until they have so many words."""
    groups, seconds, count = [], longest_seconds, 0
    for clip in (clip for clip in clips if clip.seconds <= longest_seconds):
        seconds += clip.seconds
        if seconds > longest_seconds:
            if count >= least_words:
                break
            groups.append([])
            seconds = clip.seconds
        groups[-1].append(clip)
        count += len(words(clip.text))
    assert count >= least_words, f"the clips have only {count} words"
    return [Passage(tuple(group)) for group in groups]


def write_folder(clips, folder, transcripts=True, as_recorded=False):
    """NAME.wav at 16 kHz, so that every reader gets the same samples, with NAME.txt beside it."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for clip in clips:
        if as_recorded:
            shutil.copy(clip.file, folder / f"{clip.name}{clip.file.suffix}")
        else:
            soundfile.write(folder / f"{clip.name}.wav", clip.audio(), SAMPLE_RATE, "FLOAT")
        if transcripts:
            (folder / f"{clip.name}.txt").write_text(clip.text + "\n", "utf-8")
    return folder


def words(text):
    """In lower case, and without punctuation."""
    plain = re.sub("['\u2019]", "", unicodedata.normalize("NFC", text).lower())
    return re.findall(r"[^\W_]+", plain)


def word_errors(truth, heard):
    """The fewest substitutions, deletions and insertions between two texts."""
    heard = words(heard)
    row = np.arange(len(heard) + 1)
    for i, word in enumerate(words(truth), 1):
        above, row = row, np.full_like(row, i)
        for j, other in enumerate(heard):
            row[j + 1] = min(above[j] + (word != other), above[j + 1] + 1, row[j] + 1)
    return int(row[-1])


def word_error_rate(clips, heard):
    """`heard` has a text for each clip."""
    errors = sum(word_errors(clip.text, text) for clip, text in zip(clips, heard, strict=True))
    return errors / sum(len(words(clip.text)) for clip in clips)
