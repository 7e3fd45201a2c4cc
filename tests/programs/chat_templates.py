"""Compares chat templates with Jinja, set up as transformers sets it up, on random templates.

chat_templates.py ROUNDS PROGRAM [TEMPLATE_FILE...]

PROGRAM is chat_render. Each of the files, such as a real model's template, is also rendered with
several conversations.
"""

import json
import random
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

try:
    import jinja2.sandbox
except ImportError:
    print("skipped: jinja2 is not installed")
    sys.exit(77)

Message = dict[str, Any]
rng = random.Random(1)
pick = rng.choice

WEATHER = {
    "name": "weather",
    "description": 'The "weather" in 東京 & <elsewhere>',
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Where", "enum": ["Oslo", "Zürich"]},
            "days": {"type": "number", "description": "How long", "default": 1.5},
        },
        "required": ["city"],
    },
}
CALL = {"name": "weather", "arguments": {"city": "Zürich", "days": 2}}
TURNS: list[Message] = [
    {"role": "system", "content": " Be brief.\n"},
    {"role": "user", "content": "\u3000Hi 🙂, it's me.\r\n"},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\nHello."},
    {"role": "user", "content": "And the weather?"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "abcdef123", "type": "function", "function": CALL}],
    },
    {"role": "tool", "content": '{"rain": true}', "tool_call_id": "abcdef123", "name": "weather"},
    {"role": "assistant", "content": "Rain."},
]
VARIABLES = {"s": " a b\tC ", "u": "é東🙂", "n": 3, "l": [3, 1, 2], "d": WEATHER, "x": 1e-5}


@dataclass
class Case:
    source: str
    messages: list[Message]
    variables: dict[str, Any] = field(default_factory=dict)
    add_generation_prompt: bool = True
    name: str = ""

    def for_program(self) -> dict[str, Any]:
        messages = [{**m, "fields": json.dumps(m)} for m in self.messages]
        return {**vars(self), "messages": messages, "variables": json.dumps(self.variables)}


# An expression of each type is one of these, with a random one of the named type for each {T}.
ATOMS = {
    "S": r"""s;u;'';'a';' ';"it's";'\n\u00e9\x41\d';'a-b c' 'd';bos_token;'12';'<&>';'}}';
        messages[1].content;messages[0]['role']""".split(";"),
    "N": ["0", "1", "2", "n", "-1", "-7", "l.0"],
    "B": ["true", "False", "add_generation_prompt"],
    "L": ["l", "[]", "['b', 'A', 'c']", "(1, 2)", "(1,)", "d.parameters.required"],
    "D": ["d", "{}", "{'b': 1, 'A': {'c': none}}", "messages[4]", "dict(a=1)", "{1: 2}"],
    "A": ["none", "missing", "x", "2.5", "1e16", "100.0", "d.missing", "messages"],
}
FORMS = {
    "S": """{S} + {S}; {A} ~ {A}; {S} * {N}; {S}[{N}]; {S}[{N}:]; {S}[:{N}]; {S}[{N}:{N}:{N}]
        {S}[::-1]; {S}.strip(); {S}.lstrip({S}); {S}.rstrip({S}); {A} | trim; {S} | upper
        {S}.lower(); {S}.title(); {S} | title; {S} | capitalize; {S}.replace({S}, {S})
        {S} | replace({S}, {S}, {N}); {A} | string; {A} | tojson; {L} | join({S}); {S} | reverse
        {A} | tojson(indent={N}); {A} | tojson(ensure_ascii=true, sort_keys=true)
        {D} | tojson(separators=(',', ':')); {S}.join({S}.split()); ({S} + {S} | safe) ~ ''
        messages | join(',', attribute='role'); {S} if {A}; {S} if {B} else {S}""",
    "N": """{N} + {N} * {N}; {N} - {N} - {N}; {N} // {N}; {N} % {N}; -{N}; {A} | length
        {A} | int; {B} + {N}""",
    "B": """{A} == {A}; {A} != {A}; {N} < {N} <= {N}; {S} > {S}; {L} >= {L}; {S} in {S}
        {A} in {L}; {S} not in {D}; not {A}; not {A} is defined; {A} is not none; {A} is string
        {A} is mapping; {A} is iterable; {A} is sequence; {A} is number; {A} is integer
        {A} is float; {A} is boolean; {A} is true; {A} is false; {A} is undefined; {N} is odd
        {N} is even; {N} is eq {N}; {N} is in({L}); {S}.startswith({S}); {S}.endswith(({S}, {S}))
        {B} or {B} and not {B}""",
    "L": """[{A}, {A}]; {L} + {L}; {L} * {N}; {L}[{N}:{N}]; {L}[::{N}]; {S}.split({S})
        {S}.split(none, {N}); {S}.split({S}, {N}); {A} | list; range({N}) | list
        range({N}, {N}, {N}) | list; {L} | sort; {L} | sort(reverse=true); {L} | reverse | list
        {D} | dictsort; {D} | items | list; {D}.items() | list; {D}.keys() | list
        {D}.values() | list; {L} | select | list; {L} | reject('equalto', {N}) | list
        {L} | map('string') | list; messages | map(attribute='name', default=0) | list
        messages | selectattr('role', '==', 'user') | list
        messages | rejectattr('tool_calls') | map(attribute='role') | list
        messages | sort(attribute='role')""",
    "D": "{'k': {A}, 'j': {A}, 'k': {N}}",
    "A": """{A} or {A}; {A} and {A}; {A} | default({A}); {A} | d({A}, true); {L}[{N}]; {L} | first
        {L} | last; {D}.get({S}); {D}.get('name', {A}); {D}.name; {N} / {N}; x * {N}""",
}


def expression(kind: str, depth: int) -> str:
    if kind == "A" and rng.random() < 0.7:
        kind = pick("SNBLD")
    if depth == 0 or rng.random() < 0.2:
        atom = pick(ATOMS[kind]).strip()
        return f"({atom})" if atom[0] in "-0123456789" else atom
    text = pick(FORMS[kind].replace("\n", ";").split(";")).strip()
    for operand in "SNBLDA":
        pieces = text.split("{" + operand + "}")
        text = pieces[0] + "".join(expression(operand, depth - 1) + rest for rest in pieces[1:])
    return f"({text})"


def text() -> str:
    return "".join(
        rng.choices(["a", " ", "  ", "\t", "\n", "\r\n", "\u00a0", "}"], k=pick([0, 1, 3]))
    )


def tag(inside: str, marks: str = "%%") -> str:
    signs = ["", "", "-", "+"]
    closing = pick(signs[:3] if marks == "{}" else signs)
    return f"{text()}{{{marks[0]}{pick(signs)} {inside} {closing}{marks[1]}}}{text()}"


def statements(depth: int, in_loop: bool = False) -> str:
    def block(opening: str, closing: str, loops: bool = False) -> str:
        return tag(opening) + statements(depth - 1, loops) + tag(closing)

    def one() -> str:
        simple = [
            tag(pick(["v", "w", "ns.count", "f(v)", "f(1, b=w)"]), "{}"),
            tag("a comment", "##"),
            tag(f"set {pick('vw')} = {pick(['1', '2', 'v', 'ns.count'])}"),
            tag("set v, w = (w, 7)"),
            tag("set ns.count = ns.count + 1"),
        ]
        if in_loop:
            state = "index index0 first last length revindex revindex0 previtem nextitem"
            simple += [tag("loop." + pick(state.split()), "{}"), tag("v", "{}")]
            simple += [tag("if v == 1") + tag(pick(["break", "continue"])) + tag("endif")]
        if depth == 0 or rng.random() < 0.5:
            return pick(simple)
        blocks: list[Callable[[], str]] = [
            lambda: block("if v == 1", "elif w", in_loop) + block("else", "endif", in_loop),
            lambda: block(f"for v in {pick(['l', 'u', 'l if v != 2'])}", "endfor", True),
            lambda: block("for v, w in d.parameters.properties.city.items()", "endfor", True),
            lambda: tag("for v in l if v > n - ns.count") + block("else", "endfor"),
            lambda: block("set w", "endset"),
            lambda: block("filter trim", "endfilter"),
        ]
        return pick(blocks)()

    return "".join(one() for _ in range(rng.randint(1, 3)))


PROLOGUE = (
    "{% set ns = namespace(count=0) %}{% set v = 0 %}{% set w = 0 %}"
    "{% macro f(a, b=5) %}({{ a }},{{ b }},{{ w }}){% endmacro %}"
)


def cases_for(path: Path) -> list[Case]:
    source = path.read_text(encoding="utf-8")
    tools = {"tools": [{"type": "function", "function": WEATHER}]}
    settings: list[dict[str, Any]] = [{}, tools, {"enable_thinking": False}]
    return [
        Case(source, TURNS[start:end], variables, end % 2 == 0, path.name)
        for start in (0, 1)
        for end in (2, 3, 4, 6, 7)
        for variables in settings
    ]


def make_environment() -> jinja2.Environment:
    def raise_exception(message: str) -> None:
        raise jinja2.TemplateError(message)

    def tojson(x: Any, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(x, ensure_ascii=ensure_ascii, **options)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = tojson
    environment.globals.update(
        raise_exception=raise_exception,
        strftime_now=lambda form: datetime.now().astimezone().strftime(form),
        bos_token="<s>",
        eos_token="</s>",
        tools=None,
        documents=None,
    )
    return environment


def main() -> int:
    rounds, program, *files = sys.argv[1:]
    warnings.simplefilter("ignore")  # Python warns of the escape \d
    cases = [case for name in files for case in cases_for(Path(name))]
    for _ in range(int(rounds)):
        cases.append(Case(PROLOGUE + statements(2), TURNS, VARIABLES))
        for depth in (1, 1, 2, 3):
            cases.append(Case("{{ " + expression("A", depth) + " }}", TURNS, VARIABLES))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cases.json"
        path.write_text(json.dumps([case.for_program() for case in cases]))
        lines = subprocess.run([program, path], stdout=subprocess.PIPE, check=True).stdout

    environment = make_environment()
    compiled: dict[str, jinja2.Template] = {}
    counts = {"equal": 0, "refused by both": 0, "not supported": 0, "different": 0}
    for case, line in zip(cases, lines.splitlines(), strict=True):
        ours = json.loads(line)
        try:
            if case.source not in compiled:
                compiled[case.source] = environment.from_string(case.source)
            theirs = compiled[case.source].render(
                messages=case.messages,
                add_generation_prompt=case.add_generation_prompt,
                **case.variables,
            )
        except (jinja2.TemplateError, ArithmeticError, AttributeError, TypeError, ValueError):
            theirs = None
        if isinstance(ours, str):
            outcome = "equal" if ours == theirs else "different"
        elif theirs is None:
            outcome = "refused by both"
        else:
            outcome = "not supported" if "not supported" in ours[0] else "different"
        counts[outcome] += 1
        if outcome == "different" or (outcome == "not supported" and case.name):
            print(f"{case.name or case.source!r}\n  ours:  {ours!r}\n  Jinja: {theirs!r}")
    print(counts)
    return int(counts["different"] > 0 or counts["equal"] < len(cases) / 2)


if __name__ == "__main__":
    sys.exit(main())
