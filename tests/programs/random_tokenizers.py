"""Seeded random texts, and small tokenizer.json files that vary every supported field."""

import base64
import json
import struct
import unicodedata
from random import Random
from typing import Any

from tokenizers import Tokenizer, pre_tokenizers

Fields = dict[str, Any]

# Blocks of Unicode: Latin, marks, Greek to Arabic, Indic to Georgian, Hangul, symbols, CJK,
# compatibility forms, mathematical letters, emoji and tags.
BLOCKS = [
    (0x0, 0x7F), (0x80, 0x24F), (0x300, 0x36F), (0x370, 0x52F), (0x530, 0x8FF), (0x900, 0x10FF),
    (0x1100, 0x11FF), (0xAC00, 0xD7A3), (0x1E00, 0x1FFF), (0x2000, 0x2BFF), (0x2E00, 0x33FF),
    (0x4E00, 0x9FFF), (0xF900, 0xFFFF), (0x1D400, 0x1D7FF), (0x1F100, 0x1FAFF), (0xE0000, 0xE01EF),
]  # fmt: skip
SPACES = [*"\t\n\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u202f\u3000\ufeff", "\r\n", "  "]
WORDS = (
    "the The quick don't I'LL we've it 's do not . , ?! ... ---- 1 12 12345 3.14 0000000 aaaaaaa "
    "привет Straße İstanbul ΟΔΟΣ e\u0301 é ﬁ ½ ² 東京 한국어 \u1100\u1161\u11a8 ｶﾞ नमस्ते مرحبا ▁ ## "
    "🙂 👩\u200d👩\u200d👧 👍🏽 🇩🇪 ❤\ufe0f €€€ _ \ufffd <0x41> </w>"
).split()
REGEXES = [
    r"\s+", r"\w+|[^\w\s]+", r" ?\p{L}+", r"\d{1,3}", r"e*", r"^\s|\s$", r"\bt", " {2,}",
    r"[\u4e00-\u9fff]|\p{Cyrillic}", r"[\p{P}\p{S}]", r"(?=e)", r"[\S]{,2}", r"(?:\W|t)+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]  # fmt: skip
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


def random_text(r: Random, added: list[str]) -> str:
    parts = []
    for _ in range(r.choice([0, 1, 2, 4, 8, 16, 24])):
        kind = r.random()
        if kind < 0.5:
            parts.append(r.choice(WORDS))
        elif kind < 0.75:
            block = r.choice(BLOCKS)
            parts += [chr(r.randint(*block)) for _ in range(r.randint(1, 6))]
        elif kind < 0.88 or not added:
            parts += r.choices(SPACES, k=r.randint(1, 3))
        else:
            parts.append(r.choice(added)[: r.choice([3, 99, 99, 99])])
        parts.append(r.choice(["", " "]))
    return "".join(parts)


def established(text: str) -> str:
    """Without the characters that PCRE2's tables may be too old for."""
    return "".join(c for c in text if unicodedata.category(c) != "Cn")


def flags(r: Random, *names: str) -> Fields:
    return {name: r.random() < 0.5 for name in names}


def pattern(r: Random) -> Fields:
    if r.random() < 0.6:
        return {"Regex": r.choice(REGEXES)}
    return {"String": r.choice([" ", "e", "..", "the", "▁"])}


def byte_level(r: Random) -> Fields:
    return {"type": "ByteLevel"} | flags(r, "add_prefix_space", "trim_offsets", "use_regex")


def metaspace(r: Random) -> Fields:
    scheme = r.choice(["always", "first", "never"])
    fields = {"type": "Metaspace", "replacement": r.choice("▁▁_"), "prepend_scheme": scheme}
    return fields | flags(r, "split")


def character_map(rules: dict[str, str]) -> str:
    """SentencePiece's double-array trie, in which each node gets a block of 256 units."""
    keys = {key.encode(): value.encode() + b"\0" for key, value in rules.items()}
    nodes = sorted({key[:size] for key in keys for size in range(len(key) + 1)})
    units = [0] * 256 * (len(nodes) + 1)
    replacements = b""
    for node in nodes:
        block = 256 * (nodes.index(node) + 1)
        place = 256 * (nodes.index(node[:-1]) + 1) ^ node[-1] if node else 0
        units[place] = (place ^ block) << 10 | (node in keys) << 8 | (node[-1] if node else 0)
        if node in keys:
            units[block] = 1 << 31 | len(replacements)
            replacements += keys[node]
    trie = struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units)
    return base64.b64encode(trie + replacements).decode()


def normalizer(r: Random) -> Fields:
    bert = flags(r, "clean_text", "handle_chinese_chars", "lowercase")
    rules = {"ﬁ": "fi", "e\u0301": "é", "\n": " ", "\r": "r", "T": "t", "²": "2"}
    steps: list[Fields] = [
        {"type": r.choice(["NFC", "NFD", "NFKC", "NFKD"])},
        {"type": r.choice(["Lowercase", "StripAccents", "Nmt"])},
        {"type": "BertNormalizer", "strip_accents": r.choice([None, True, False])} | bert,
        {"type": "Strip"} | flags(r, "strip_left", "strip_right"),
        {"type": "Prepend", "prepend": r.choice(["▁", " "])},
        # `tokenizers` panics in later steps if a replacement is put in for an empty match.
        {"type": "Replace", "pattern": r.choice([{"String": " "}, {"Regex": r"\s{2,}|\d"}])}
        | {"content": r.choice(["", "▁", "ab"])},
        {"type": "Precompiled", "precompiled_charsmap": character_map(rules)},
    ]
    return r.choice(steps)


def pre_tokenizer(r: Random) -> Fields:
    split = {"type": "Split", "pattern": pattern(r), "behavior": r.choice(BEHAVIORS)}
    steps: list[Fields] = [
        byte_level(r),
        metaspace(r),
        split | {"invert": False},
        split | {"invert": True},
        {"type": "Digits"} | flags(r, "individual_digits"),
        {"type": "Punctuation", "behavior": r.choice(BEHAVIORS)},
        {"type": "CharDelimiterSplit", "delimiter": r.choice(" é")},
        {"type": r.choice(["Whitespace", "WhitespaceSplit", "BertPreTokenizer"])},
    ]
    return r.choice(steps)


def decoder(r: Random) -> Fields:
    steps: list[Fields] = [
        byte_level(r),
        metaspace(r),
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Replace", "pattern": pattern(r), "content": r.choice(["", " ", "é"])},
        {"type": "Strip", "content": r.choice(" ▁e"), "start": r.randint(0, 2), "stop": 0},
        {"type": "Strip", "content": r.choice(" ."), "start": 0, "stop": 1},
        {"type": "WordPiece", "prefix": r.choice(["##", "t"])} | flags(r, "cleanup"),
        {"type": "BPEDecoder", "suffix": "</w>"},
    ]
    return r.choice(steps)


def sequence(steps: list[Fields], key: str) -> Fields | None:
    if len(steps) > 1:
        return {"type": "Sequence", key: steps}
    return steps[0] if steps else None


def post_processor(r: Random) -> Fields | None:
    def piece(name: str) -> Fields:
        kind = "Sequence" if name in "AB" else "SpecialToken"
        return {kind: {"id": name, "type_id": r.randint(0, 2)}}

    ends = {"cls": ["<s>", 1], "sep": ["</s>", 2]}
    template = {
        "type": "TemplateProcessing",
        "single": [piece(name) for name in r.choice(["A", "xA", "xAy"])],
        "pair": [piece(name) for name in r.choice(["AB", "xAyB", "BxAy"])],
        "special_tokens": {
            "x": {"id": "x", "ids": [1], "tokens": ["<s>"]},
            "y": {"id": "y", "ids": [2, 1], "tokens": ["</s>", "<s>"]},
        },
    }
    steps: list[Fields | None] = [
        None,
        template,
        {"type": "Sequence", "processors": [byte_level(r), template]},
        {"type": "BertProcessing"} | ends,
        {"type": "RobertaProcessing"} | ends | flags(r, "trim_offsets", "add_prefix_space"),
    ]
    return r.choice(steps)


def grow(r: Random, words: list[list[str]], prefix: str) -> tuple[list[str], list[list[str]]]:
    """Tokens and merges, from joining random neighbours in `words`. Some characters get none."""
    tokens = [symbol for symbol in sorted({s for w in words for s in w}) if r.random() < 0.9]
    merges: list[list[str]] = []
    for word in r.choices(words, k=400):
        at = r.randrange(len(word))
        pair = word[at : at + 2]
        if len(pair) == 2 and all(symbol in tokens for symbol in pair) and pair not in merges:
            merges.append(pair)
            word[at : at + 2] = [pair[0] + pair[1][len(prefix) :]]
            tokens.append(word[at])
    return tokens, merges


def model(r: Random, words: list[str]) -> Fields:
    kind = r.choice(["BPE", "BPE", "WordPiece", "Unigram"])
    prefix = "" if kind == "Unigram" else r.choice(["", "##"])
    suffix = r.choice(["", "", "</w>"]) if kind == "BPE" else ""
    spelled = [[word[0], *(prefix + c for c in word[1:])] for word in words or ["a"]]
    tokens, merges = grow(r, [[*word[:-1], word[-1] + suffix] for word in spelled], prefix)
    tokens += [f"<0x{byte:02X}>" for byte in range(256) if byte != r.choice([0xE2, -1])]
    tokens = list(dict.fromkeys(["<unk>", "<s>", "</s>", *tokens]))
    if kind == "Unigram":
        scores = [[token, r.choice([-2.0, -r.uniform(1, 12)])] for token in tokens]
        return {"type": kind, "vocab": scores, "unk_id": 0} | flags(r, "byte_fallback")
    fields = {
        "type": kind,
        "vocab": {token: i for i, token in enumerate(tokens)},
        "continuing_subword_prefix": prefix,
        "unk_token": r.choice(["<unk>", "<unk>", None if kind == "BPE" else "<s>"]),
    }
    if kind == "WordPiece":
        return fields | {"max_input_chars_per_word": r.choice([5, 100])}
    if r.random() < 0.5:
        r.shuffle(merges)
    is_old = r.random() < 0.5 and " " not in "".join(tokens)
    return fields | flags(r, "fuse_unk", "byte_fallback", "ignore_merges") | {
        "merges": [" ".join(pair) for pair in merges] if is_old else merges,
        "end_of_word_suffix": suffix or None,
        "dropout": r.choice([None, 0.0]),
    }  # fmt: skip


def random_tokenizer(r: Random) -> Fields:
    def some(step: Any, key: str) -> Fields | None:
        return sequence([step(r) for _ in range(r.choice([0, 1, 1, 2, 3]))], key)

    file: Fields = {
        "version": "1.0",
        "normalizer": some(normalizer, "normalizers"),
        "pre_tokenizer": some(pre_tokenizer, "pretokenizers"),
        "decoder": some(decoder, "decoders"),
        "post_processor": post_processor(r),
        "model": {"type": "BPE", "vocab": {}, "merges": []},
    }
    stages = Tokenizer.from_str(json.dumps(file))
    words = []
    for text in [*WORDS, *(random_text(r, []) for _ in range(12))]:
        text = stages.normalizer.normalize_str(text) if stages.normalizer else text
        cutter = stages.pre_tokenizer or pre_tokenizers.Sequence([])
        words += [word for word, _ in cutter.pre_tokenize_str(text) if word]
    file["model"] = model(r, words)

    contents = ["<s>", "</s>", *r.sample(["<s>x", "[MASK]", "Quick", "we", "京", "e n", "\t"], 3)]
    file["added_tokens"] = [
        {"id": i, "content": content}
        | flags(r, "single_word", "lstrip", "rstrip", "special", "normalized")
        | ({"normalized": False, "lstrip": False} if content.isspace() else {})
        | ({"special": False} if content in ("京", "we", "\t") else {})  # the model needs these
        for i, content in enumerate(contents)
    ]
    if r.random() < 0.3:
        file["truncation"] = {
            "max_length": r.randint(7, 40),
            "strategy": r.choice(["LongestFirst", "LongestFirst", "OnlyFirst", "OnlySecond"]),
            "direction": r.choice(["Left", "Right"]),
            "stride": 0,
        }
    if r.random() < 0.3:
        file["padding"] = {
            "strategy": r.choice(["BatchLongest", {"Fixed": r.randint(0, 40)}]),
            "direction": r.choice(["Left", "Right"]),
            "pad_to_multiple_of": r.choice([None, 0, 8]),
            "pad_id": r.randint(0, 2),
            "pad_type_id": r.randint(0, 2),
            "pad_token": "<pad>",
        }
    return file
