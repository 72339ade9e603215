"""A seeded share of `make histories`: whatever gmonk reports as undone, the twin must agree never happened."""

from tests.histories.search import Findings, batches


def test_generated_histories_come_out_as_in_the_twin(searcher):
    findings = Findings()
    for batch in batches(45, seed="quick", size=5):
        findings.add(searcher.search(batch))
    assert not findings.failures, "\n\n".join(map(str, findings.failures))
    assert findings.meets_floor, findings.tally
    assert all(findings.tally[f"path: {path}"] for path in ("direct", "staged", "composed", "planner")), findings.tally
    assert findings.tally["adopted"] and findings.tally["pruned changes"], findings.tally
