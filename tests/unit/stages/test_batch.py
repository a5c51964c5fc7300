from ako.common.records.batch import Item, Place
from ako.common.records.bench import Bench, CaseResult
from ako.stages import batch


def test_unlike_gpus_are_not_pooled():
    def item(gpu, speedup):
        result = Bench("faster", [CaseResult({}, speedup=speedup)], "quick", None)
        return Item("t", 0, 1.0, Place("node", gpu), [], [], result)

    groups = batch._groups([item("H100", 2.0), item("A100", 3.0), item("H100", 8.0)])
    assert [(g.gpu, g.tasks, round(g.geometric_mean, 9)) for g in groups] == [("H100", 2, 4.0), ("A100", 1, 3.0)]
