from calm_service.definition.rules import Interval, LevelSet, Partition, Rule
from calm_service.engine.boosting.forks import forks_of

LOW, HIGH = Interval(hi=0, missing=True), Interval(lo=0)


def test_the_tree_is_read_from_the_rules_in_any_order():
    rules = [{1: LOW, 2: HIGH}, {2: LOW}, {1: HIGH, 2: HIGH}]
    assert forks_of(Partition(map(Rule, rules))) == [((0, 2), (1,)), ((0,), (2,))]


def test_levels_part_regions_too():
    listed, rest = LevelSet([1, 4]), LevelSet([1, 4], missing=True, negated=True)
    rules = [{0: listed, 1: LOW}, {0: listed, 1: HIGH}, {0: rest}]
    assert forks_of(Partition(map(Rule, rules))) == [((0, 1), (2,)), ((0,), (1,))]


def test_regions_that_no_tree_makes_are_halved():
    rules = [{0: LOW, 1: HIGH}, {1: LOW, 2: HIGH}, {0: HIGH, 2: LOW}]
    assert forks_of(Partition(map(Rule, rules))) == [((0,), (1, 2)), ((1,), (2,))]
