import itertools
import random

from ako.stages.port.host_tests import as_grids


def test_grids_hold_exactly_the_cases_that_they_were_made_from():
    chance = random.Random(0)
    for _ in range(200):
        keys = chance.choice(["ab", "abc"])
        cases = [{key: chance.randrange(3) for key in chance.choice([keys, "ab"])} for _ in range(chance.randrange(30))]
        points = [dict(zip(g, p, strict=True)) for g in as_grids(cases) for p in itertools.product(*g.values())]
        assert sorted(map(repr, points)) == sorted(set(map(repr, cases)))
