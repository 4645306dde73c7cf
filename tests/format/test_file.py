import contextlib
import hashlib
import pickle
import struct
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from calm_service import Curve, FeatureTerms, Model, ModelError, ModelTerms, load
from calm_service.format import file
from tests.models import churn_model, churn_table, random_model, random_rows, rides_model


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "rides.calm"
    rides_model().save(path)
    return path


@pytest.mark.parametrize("seed", range(20))
def test_a_model_comes_back_whole(seed, tmp_path):
    model = random_model(seed)
    model.save(tmp_path / "m.calm")
    X = random_rows(model)
    for copy in (load(tmp_path / "m.calm"), pickle.loads(pickle.dumps(model))):
        assert (copy.terms(), copy.schema, copy.digest) == (
            model.terms(),
            model.schema,
            model.digest,
        )
        assert_array_equal(copy.score_batch(X).score, model.score_batch(X).score)


@pytest.mark.parametrize("classes", [("no", "yes"), (False, True), (-1, 2**62), (0.0, 1.0)])
def test_class_labels_keep_their_type(classes):
    base = churn_model()
    model = pickle.loads(pickle.dumps(Model(base.terms(), base.schema, classes=classes)))
    assert repr(model.classes) == repr(classes)
    assert model.predict(churn_table()).dtype == np.array(classes).dtype


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["2020", "2021"], "M8[ns]"),
        (b"no", b"yes"),
        (0, "yes"),
        (True, 2),
        (0, 2**63),
        (0.5, 2**53 + 1),
        (0, np.nan),
        ("no", "yes\0"),
        (None, 1),
    ],
)
def test_class_labels_that_a_file_would_change_are_refused(classes):
    with pytest.raises(ModelError, match="all text, all booleans or all 64-bit numbers, not"):
        Model(churn_model().terms(), churn_model().schema, classes=classes)


def test_the_digest_follows_the_raw_score_alone():
    model = churn_model()
    *others, last = model.terms().features

    def digest_with(**change):
        term = FeatureTerms.unsplit(last.feature, replace(last.fallback, **change))
        return Model(ModelTerms(model.intercept, "logit", [*others, term]), model.schema).digest

    assert digest_with(spread=np.ones(3)) == model.digest != digest_with(other=1e-9)


def test_every_truncation_and_every_altered_byte_is_refused(saved):
    data = saved.read_bytes()
    for at in range(len(data)):
        with pytest.raises(ModelError, match=r"truncated|empty"):
            file.unpack(data[:at])
        with pytest.raises(ModelError):
            file.unpack(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: b"hr,temp\n1,2\n", "not a .calm file"),
        (lambda data: data + b"\n", "altered"),
        (lambda data: data[:8] + struct.pack("<I", 3) + data[12:], "format version 3"),
    ],
)
def test_a_refusal_names_the_file_and_the_reason(saved, damage, reason):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ModelError, match=f"rides.calm cannot be loaded: .*{reason}"):
        load(saved)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda hr: hr.fallback.x.reverse(), "ascending"),
        (lambda hr: hr.fallback.y.__setitem__(0, np.nan), "finite"),
        (lambda hr: hr.leaves[0].conditions.add(feature=5, level_set={}), "feature 5"),
        (lambda hr: hr.leaves[1].conditions.pop(), "overlap"),
        (lambda hr: hr.leaves.pop(), "summary"),
        (lambda hr: hr.ClearField("fallback"), "unknown kind"),
    ],
)
def test_an_inconsistent_model_under_a_good_checksum_is_refused(saved, spoil, reason):
    message = file.unpack(saved.read_bytes())
    spoil(message.function.features[0])
    saved.write_bytes(file.pack(message))
    with pytest.raises(ModelError, match=reason):
        load(saved)


@pytest.mark.parametrize("inside", [lambda m: m, lambda m: m.function.features[0].fallback])
def test_a_field_that_this_release_does_not_know_is_not_passed_over(saved, inside):
    message = file.unpack(saved.read_bytes())
    inside(message).MergeFromString(b"\xf8\x07\x01")  # Field 127.
    saved.write_bytes(file.pack(message))
    with pytest.raises(ModelError, match="fields that this release does not know"):
        load(saved)


def test_negative_zero_has_the_digest_that_protobufs_own_library_gives_it():
    model = Model(
        ModelTerms(-0.0, "identity", [FeatureTerms.unsplit(0, Curve([], [1], other=-0.0))]), "x"
    )
    function = file.unpack(model.to_bytes()).function.SerializeToString(deterministic=True)
    assert model.digest == hashlib.sha256(function).hexdigest()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(saved):
    before = saved.read_bytes()
    with contextlib.suppress(KeyboardInterrupt), file.atomic_write(saved) as temporary:
        temporary.write_bytes(b"half")
        raise KeyboardInterrupt
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


def test_an_unwritable_path_is_named_as_given(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/m\.calm'"):
        rides_model().save(tmp_path / "absent" / "m.calm")
