"""Seeded bad input: bytes, text and SQL."""

import re

AWKWARD = [*"\x01\x02\x03\x04\x05\x06\\\"'(),;{}[]$ \n\ttnuN", "é", "«", "\U0001f600", "NULL", "--", "/*", "$$", "E'"]
WORDS = [
    "SQL",
    'SQL statement "',
    '"\n',
    "PL/pgSQL ",
    "password ",
    "update t set n = ",
    "values (1),",
    "1e999999",
    "0.",
]
STATEMENTS = [
    "update t set n = n + 1, note = note || 'x' where id = 1 and n >= 80",
    "update public.t as x set n = coalesce(x.n, 0) * $1::numeric(10, 2) / 3 from t y where y.id in (1, 2) returning *",
    "insert into t values (1, 2, 'a') on conflict (id) do update set n = t.n - excluded.n where t.n between 1 and 9",
    "with w as (update t set (n, note) = (select 1, E'\\'') returning id) delete from t using w",
    "merge into t using (values (1)) s(id) on t.id = s.id when matched then update set n = case when n > 0 then 1 end",
    "update t set doc = jsonb_set(doc, '{a,b}', '1') #- '{c}' - 'd' || '{}', doc['k'] = '2', tags = tags || array[1]",
    'do $a$ begin update t set n = n - 1; end $a$; /* x */ update "t" set U&"n" = n + .5e1 -- y',
]
_TOKENS = [re.findall(r"\w+|\s+|.", statement) for statement in STATEMENTS]


def text(random, most=8):
    return "".join(random.choices(AWKWARD + WORDS, k=random.randint(0, most)))


def octets(random):
    return random.choice([random.randbytes(random.randrange(40)), text(random).encode()])


def flood(random):
    """One short piece many times over, which is what makes a parser slow or too deep."""
    piece = random.choice(AWKWARD + WORDS) + text(random, 1)
    return piece * (random.choice([3_000, 120_000]) // len(piece))


def statement(random):
    """One of STATEMENTS with a few tokens dropped, borrowed or made up."""
    tokens = list(random.choice(_TOKENS))
    for _ in range(random.randrange(4)):
        at, source = random.randrange(len(tokens) + 1), random.choice(_TOKENS)
        start = random.randrange(len(source))
        new = random.choice([[], source[start : start + random.randint(1, 6)], [text(random, 2)]])
        tokens[at : at + random.randrange(3)] = [flood(random)] if random.random() < 0.01 else new
    return "".join(tokens)


def mutated(random, data):
    at = random.randrange(len(data))
    return data[:at] + random.choice([b"", random.randbytes(1) + data[at + 1 :], b"\xff" * 4 + data[at:]])
