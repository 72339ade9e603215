import json
import os
import stat
import subprocess
from pathlib import Path

import pytest

from gmonk.cli.report import file_name
from gmonk.database import connect
from gmonk.report import gather
from gmonk.report.page import render
from gmonk.reversal.model import Mode, Request
from gmonk.settings import Settings
from tests.report.browser import browser
from tests.support import GMONK

SHOP = """
create table coupons(code text primary key, percent int);
create table accounts(id int primary key, balance int, note text, coupon text references coupons);
create table log(line text);
insert into accounts values (1, 100, 'a', null), (2, 200, 'b', null), (3, 300, 'c', null)"""
REFUND = {
    "tool": "billing.charge",
    "capturesFromResult": ["id"],
    "compensateWith": "billing.refund",
    "args": {"charge": "$id"},
    "idempotencyKeyFrom": "id",
}
FITS = "document.documentElement.scrollWidth <= innerWidth"

# What a phone must not do: push anything off the side, squeeze text into a thin column, or break a number.
LAYOUT_FAULTS = """(() => {
  document.querySelectorAll('details').forEach(d => d.open = true);
  const faults = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
  while (walker.nextNode()) {
    const node = walker.currentNode, text = node.data.trim().slice(0, 60);
    range.selectNodeContents(node);
    const box = range.getBoundingClientRect();
    if (box.right > innerWidth) faults.push('off the side: ' + text);
    if (range.getClientRects().length > 3 && box.width < 150) faults.push('squeezed: ' + text);
    for (const number of node.data.matchAll(/\\d{2,20}/g)) {
      range.setStart(node, number.index); range.setEnd(node, number.index + number[0].length);
      if (range.getClientRects().length > 1) faults.push('broken: ' + number[0] + ' in ' + text);
    }
  }
  return faults;
})()"""


@pytest.fixture(scope="module")
def page():
    with browser() as opened:
        yield opened


def report(world, page, run):
    document = world.gmonk("report", run).json
    page.open(world.folder / document["file"])
    return document


def test_it_tells_the_incident(world, page):
    world.start(SHOP)
    (world.folder / "gmonk.compensations.json").write_text(json.dumps([REFUND]))
    for statement in (
        "update accounts set balance = balance + 10 where id = 1",
        "select gmonk.step('new coupon'); insert into coupons values ('SPRING', 90)",
        "update accounts set coupon = 'SPRING' where id = 3",
        "update accounts set note = 'agent' where id = 2",
        "insert into log values ('kept')",
        """select gmonk.record_effect('billing.charge', '{"cents": 5}', '{"id": "ch_1"}')""",
    ):
        world.write(statement, "r")
    world.write("update accounts set balance = balance - 3 where id = 1")
    world.write("update accounts set note = 'human' where id = 2")
    world.write("alter table accounts rename note to remark")
    before = world.snapshot()

    document = report(world, page, "r")
    assert (document["file"], document["left_out"]) == ("gmonk-r.html", {})
    assert stat.S_IMODE((world.folder / "gmonk-r.html").stat().st_mode) == 0o600
    assert world.snapshot() == before and world.query("select * from gmonk.audit_log") == []
    assert page.texts(".verdict") == ["2 actions need a person. 4 can be undone safely."]
    assert page.texts("summary .badge") == ["ready", "ready", "ready", "drift", "ready", "blocked"]
    assert page.texts("#action-1 td")[1:] == ["balance additive", "100", "110", "107"]
    assert page.texts("#action-4 .troubled td")[1:] == ["note", "b", "agent", "human"]
    assert page.texts("#action-5 td")[2:] == ["no row", "kept", "kept"]
    assert "an untagged write" in page.texts("#troubled td")[2]
    assert "balance 107 97" in " ".join(page.texts("#writes tr"))
    assert 'billing.refund {"charge": "ch_1"}' in page.texts("#effects td")[3]
    assert "gmonk reverse-run r" in page.texts("#commands code")
    assert page.texts("#conflicts h3, #conflicts td") == ["changed: 1 conflict", "public.accounts, column remark", "1"]
    assert {"untagged", "commute"} <= set(page.texts("#terms dt"))
    source, target = page.texts("#graph .node")
    assert "Action 2" in source and "new coupon" in source and "foreign-key" in target
    assert page.ask("document.querySelector('#graph .arrow').getBoundingClientRect().height") > 10
    assert page.ask("[...document.links].every(a => document.querySelector(a.hash))") and page.ask(FITS)

    world.write("drop table log")
    reversal = world.gmonk("reverse-run", "r").json["reversal"]
    report(world, page, "r")
    assert page.texts("#action-5 td")[-1] == "the table has been dropped"
    assert page.texts("#attempts td")[-1] == reversal
    assert page.texts("summary .badge")[:3] == ["undone"] * 3 and "noop" not in page.texts("body")[0]
    report(world, page, reversal)
    assert "reversal of run r" in page.texts("header")[0]

    world.write("truncate accounts", "wipe")
    report(world, page, "wipe")
    assert page.texts("#schema td") == ["Action 1", "ready", "truncate accounts removed 3 rows"]
    assert page.texts("#tables td") == ["public.accounts", "", "", "", "3"]
    assert "3 truncated or dropped rows" in page.texts("header")[0]


def test_values_stay_text_and_nothing_is_loaded(world, page):
    markup = "</title></style></svg>\"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}\u202e"
    world.start('create table "<u>"(id text primary key, "<i>" text)')
    with world.connect("../" + markup) as conn, conn.transaction():
        conn.execute("select gmonk.step(%s)", [markup])
        conn.execute('insert into "<u>" values (%s, %s)', [markup, markup])
        conn.execute("select gmonk.step('next')")
        conn.execute('update "<u>" set "<i>" = repeat(\'w\', 100000) /* <script> */')
        conn.execute("select gmonk.record_effect(%s, to_jsonb(%s::text), null)", [markup, markup])

    file = world.folder / report(world, page, "../" + markup)["file"]
    assert file.parent == world.folder and file_name("a/b") != file_name("a b")
    assert page.texts("img, script, u, iframe, td i") == [] and len(page.texts("#graph .node")) == 2
    assert markup.replace("\u202e", "\\u202e") in page.texts(".value")
    assert [sent["request"]["url"] for sent in page.seen("Network.requestWillBeSent")] == [file.as_uri()]
    assert page.seen("Log.entryAdded") == [] and file.stat().st_size < 50_000
    page.open(file, width=400)
    assert page.ask(FITS)

    assert world.cli("report", "../" + markup, "--output", "-").stdout.lstrip().startswith("<!doctype html>")
    assert "Cannot write the report to no/such" in world.cli("report", "../" + markup, "-o", "no/such").stderr
    assert "There is no run" in world.cli("report", "other").stderr


def test_a_long_run_shows_its_troubles_and_says_what_it_left_out(world, page, monkeypatch):
    world.start("create table t(id int primary key, n int); insert into t select g, 0 from generate_series(1, 5000) g")
    steps = "for i in 1..400 loop perform gmonk.step('step ' || i); update t set n = i where id = 1; end loop"
    world.write(f"do $$ begin {steps}; end $$", "long")
    world.write("update t set n = 1 where id > 1", "long")
    world.write("update t set n = 7 where id = 4321")

    document = report(world, page, "long")
    assert len(document["actions"]) == 401 and document["left_out"]["action"] == 301
    assert page.texts("details[open] .seq") == ["401"]
    assert page.texts(".gap") == ["301 actions left out: 100 to 400. See gmonk show long --from 100 --limit 301"]
    assert page.texts(".troubled td")[1:] == ["n", "0", "1", "7"]
    assert page.texts("#tables td") == ["public.t", "", "5,399", ""]
    assert len(page.texts("#graph .node")) == 20
    assert page.texts("#left-out .omitted") == ["301 actions", "5,296 row changes", "380 links"]
    assert (world.folder / document["file"]).stat().st_size < 200_000

    monkeypatch.setattr(gather, "MOST_FOLLOWED_ROWS", 4)
    with connect(world.dsn) as conn:
        cut_short = gather.gather(conn, world.dsn, Settings(), Request("reverse-plan", "long", Mode.PREVIEW))
    assert [node.action.seq for node in cut_short.picture.nodes] == [1, 2, 3, 4]
    assert cut_short.left_out["unfollowed action"] == 397 and "too many rows to follow" in render(cut_short)

    plan = world.cli("reverse-plan", "long").stdout.splitlines()
    assert plan[3].split()[:2] == ["401", "drift"] and "... and 371 more: 371 ready. --json lists them all." in plan


def test_a_large_incident_reads_on_a_phone_and_its_commands_work(world, page):
    world.start(
        """create table subscription_invoices(customer_reference_number bigint primary key, total int, note text);
           insert into subscription_invoices select 9007199254740000 + g, g, 'paid' from generate_series(1, 1100) g;
           create table coupons(code text primary key, percent int); insert into coupons values ('OLD', 5), ('KEPT', 1);
           create table sessions(id int); insert into sessions values (1), (2)"""
    )
    refund = REFUND | {"args": {"charge": "$id", "memo": "sorry " * 100 + "the end"}}
    (world.folder / "gmonk.compensations.json").write_text(json.dumps([refund]))
    run = "night  run's"
    steps = "for i in 1..110 loop perform gmonk.step('step ' || i); insert into coupons values (i, 0); end loop"
    for statement in (
        "update subscription_invoices set total = total + 1 where customer_reference_number > 9007199254740003",
        "update subscription_invoices set note = 'written off' where customer_reference_number <= 9007199254740003",
        "delete from coupons where code = 'OLD'; update coupons set percent = 2",
        f"do $$ begin {steps}; end $$",
        "update coupons set percent = 9 where code = '1'",
        """select gmonk.record_effect('billing.charge', '{"cents": 5}', '{"id": "ch_1"}')""",
        "truncate sessions",
    ):
        world.write(statement, run)
    world.write("update subscription_invoices set note = 'disputed' where total < 3")
    file = world.folder / report(world, page, run)["file"]

    written = {" ".join(text.split()[:2]) for text in page.texts("#writes td.row")}
    kinds = {f"{kind} public.coupons" for kind in ("insert", "update", "delete")}
    assert written == {"update public.subscription_invoices", *kinds}

    page.ask("document.querySelector('#effects a').click()")
    assert page.ask("document.querySelector(':target .compensation').checkVisibility()")
    assert 'sorry the end"}' in page.texts(":target .compensation")[0]

    for width in 360, 430:
        page.open(file, width)
        assert page.ask(LAYOUT_FAULTS) == [] and page.ask(FITS), width

    def output(command):
        path = f"{Path(GMONK).parent}:{os.environ['PATH']}"
        options = {"env": os.environ | world.env | {"PATH": path}, "cwd": world.folder, "text": True}
        done = subprocess.run(["bash", "-c", command], capture_output=True, **options)
        assert done.returncode in (0, 3) and done.stdout, (command, done.stderr)
        return done.stdout

    def commands(within):
        return page.ask(f"[...document.querySelectorAll('{within} .command')].map(e => e.textContent)")

    actions, statuses, changes, writes = map(output, commands("#left-out"))
    assert "Action 113" in actions and len(json.loads(statuses)["actions"]) == 116
    assert changes.count("\n  update public.subscription_invoices") == 1100 and "more row" not in changes
    assert len(json.loads(writes)["writes"]) == json.loads(writes)["write_count"] == 1097 + 112
    assert output(commands("#action-1")[0]).count("\n  update ") == 1097
    for command in sorted(set(commands("body")) - {*commands("#left-out"), *commands("#action-1")}):
        output(command)
