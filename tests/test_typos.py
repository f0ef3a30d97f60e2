import pytest

from clpolicy.typos import did_you_mean, is_typing_mistake, meant_by


@pytest.mark.parametrize(
    ("typed", "name"),
    [("nvida", "nvidia"), ("nvvidia", "nvidia"), ("nvidea", "nvidia"), ("nivdia", "nvidia"),
     ("vidia", "nvidia"), ("nvidia.", "nvidia"), ("anf", "and"), ("tiles", "tile"),
     ("Tile", "tile"), ("tilesize", "tile_size"), ("tile-size", "tile_size"),
     ("cl_khr_fp46", "cl_khr_fp64"), ("inte1", "intel")],
)  # fmt: skip
def test_one_slip_of_the_fingers_is_a_mistake(typed, name):
    assert is_typing_mistake(typed, name)
    assert is_typing_mistake(name, typed)


@pytest.mark.parametrize(
    ("typed", "name"),
    [("tile", "tile"), ("nvdai", "nvidia"), ("job2", "job"), ("job2", "job1"), ("a", "b"),
     ("tile_x", "tile_y"), ("nx", "ny"), ("cpu", "gpu"), ("use_cpu", "use_gpu"), ("arc", "arm"),
     ("cl_khr_egl_sharing", "cl_khr_gl_sharing"), ("abcd", "badc"), ("x" * 500, "x" * 499)],
)  # fmt: skip
def test_numbers_labels_and_real_words_make_other_names(typed, name):
    assert not is_typing_mistake(typed, name)


def test_a_known_name_is_no_mistake_for_its_neighbour():
    assert meant_by("tiles", {"tile", "tiles"}) is None
    assert meant_by("tiles", {"tile", "mode"}) == "tile"


@pytest.mark.parametrize(
    ("typed", "opposite"),
    [("unavailable", "available"), ("not_vendor", "vendor"), ("no_images", "images"),
     ("inclusive", "exclusive"), ("big_endian", "little_endian"), ("in_order", "out_of_order"),
     ("different_device_as", "same_device_as"), ("passed_checks", "failed_checks"),
     ("uniform_work_groups", "non_uniform_work_groups"), ("!cpu", "cpu"),
     ("CLPOLICY_NO_ISOLATION", "CLPOLICY_ISOLATION")],
)  # fmt: skip
def test_no_suggestion_is_the_opposite(typed, opposite):
    assert did_you_mean(typed, [opposite]) is None
    assert did_you_mean(opposite + "s", [opposite]) == f"did you mean `{opposite}`?"
