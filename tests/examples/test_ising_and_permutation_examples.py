import pytest

from examples import image_denoising, record_matching

pytestmark = pytest.mark.slow
SMALL = ["--draws", "200", "--chains", "1"]


def test_denoising_beats_thresholding(tmp_path):
    figure = str(tmp_path / "figure.png")
    before, after = image_denoising.main([*SMALL, "--side", "32", "--figure", figure])
    assert after < before / 3


def test_links_are_right_as_often_as_expected(tmp_path):
    figure = str(tmp_path / "figure.png")
    right, expected = record_matching.main([*SMALL, "--records", "60", "--figure", figure])
    assert right > 0.8
    assert right == pytest.approx(expected, abs=0.1)
