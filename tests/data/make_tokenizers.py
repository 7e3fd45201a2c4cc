"""Writes tokenizers.json: tiny tokenizers of each family, and what `tokenizers` makes of texts."""

import json
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors
from tokenizers import pre_tokenizers as cut

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
RARE = "é😀\nS"
TEXTS = ["the tee's  1212 é\n\n he", " tt<s>he<s> the", "éé😀 t ", "eeeee 12", "he'S tht", "tht"]


def byte_level(text):
    return cut.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)[0][0]


def bytes_of(token):
    """In hexadecimal."""
    if token.startswith("<"):
        return token[3:-1].lower()
    known = dict(zip(byte_level(RARE + " "), (RARE + " ").encode(), strict=True)) | {"▁": 32}
    return "".join(f"{known[c]:02x}" if c in known else c.encode().hex() for c in token)


def case(name, alphabet, space, normalizer=None, pre_tokenizer=None, opens=False, **options):
    merges = [("e", "e"), ("h", "e"), (space, "t"), (space + "t", "he"), ("1", "2"), ("'", "s")]
    merges += [(space, space), ("ee", "e")]
    texts = ["<s>", *alphabet, space, *"eht12's", *(a + b for a, b in merges), "tht"]
    model = models.BPE({text: i for i, text in enumerate(texts)}, merges, **options)
    tokenizer = Tokenizer(model)
    tokenizer.add_special_tokens([AddedToken("<s>", normalized=False)])
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    if opens:
        template = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    file = json.loads(tokenizer.to_str())
    if not opens:  # the older form
        file["model"]["merges"] = [" ".join(pair) for pair in merges]
    ids = {text: tokenizer.encode(text).ids for text in TEXTS}
    return {"name": name, "tokenizer": file, "ids": ids, "bytes": [bytes_of(t) for t in texts]}


def of_bytes(name, first, use_regex, **options):
    steps = cut.Sequence([first, cut.ByteLevel(add_prefix_space=False, use_regex=use_regex)])
    return case(name, byte_level(RARE), "Ġ", pre_tokenizer=steps, **options)


def of_characters(name, **options):
    alphabet = [*(f"<0x{byte:02X}>" for byte in RARE[1:].encode()), "é"]
    return case(name, alphabet, "▁", opens=True, byte_fallback=True, **options)


def main():
    marks = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    cases = [
        of_bytes("SmolLM", cut.Digits(individual_digits=True), True),
        of_bytes(
            "Llama 3", cut.Split(Regex(LLAMA3), "isolated"), False, opens=True, ignore_merges=True
        ),
        of_characters("Llama 2", normalizer=marks),
        of_characters("Mistral", pre_tokenizer=cut.Metaspace(prepend_scheme="first", split=False)),
        of_characters("Metaspace", pre_tokenizer=cut.Metaspace()),
    ]
    lines = ",\n".join(json.dumps(c, ensure_ascii=False) for c in cases)
    Path(__file__).with_name("tokenizers.json").write_text(f"[\n{lines}\n]\n", "utf-8")


if __name__ == "__main__":
    main()
