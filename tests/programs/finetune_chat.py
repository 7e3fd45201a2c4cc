"""Checks that finetune_chat teaches a tiny random model its dialogues: finetune_chat.py PROGRAM."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tiny_llama import TinyLlama

ANSWERS = {"who": "pebble", "when": "dusk"}

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    TinyLlama().write(folder)
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.role[0] + m.content }}{% endfor %}"
        "{{ 'a' if add_generation_prompt }}"
    )
    dialogues = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        for question, answer in ANSWERS.items()
    ]
    (folder / "dialogues.json").write_text(json.dumps(dialogues))
    options = [f"--model={folder}", f"--dialogues={folder}/dialogues.json", f"--save={folder}/lora"]
    command = [*sys.argv[1:], *options, "--epochs=40", "--rate=0.01"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    before, after = output.split("\nafter\n")
    for question, answer in ANSWERS.items():
        line = f"{question} -> {answer}"
        assert line in after and line not in before, output
    assert (folder / "lora/adapter_model.safetensors").exists()
