import itertools
import random

import pytest


@pytest.fixture
def rounds(request):
    """`for random in rounds(100)`: a generator for each round. A failure's output has the seed of the last."""
    scale, first = request.config.getoption("fuzz"), request.config.getoption("fuzz_seed")
    seeds, last = itertools.count(first), [first]

    def make(count):
        for last[0] in itertools.islice(seeds, count * scale):
            yield random.Random(last[0])

    yield make
    print(f"To repeat the last round: --fuzz-seed {last[0]}")
