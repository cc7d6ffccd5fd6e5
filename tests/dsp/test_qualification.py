import pytest

import qualification


@pytest.mark.parametrize("channels, offset_count", [(64, 128), (192, 128), (1024, 32)])
def test_default_channelizer_meets_specification(binary, device, channels, offset_count):
    report = qualification.measure_channelizer(
        binary, device, channels, offset_count, max_tone_count=2**16 // channels
    )
    assert report.ripple < 0.1
    assert report.rejection > 80
    assert report.get_width(-53) < 2 * report.get_width(-3)
    assert report.misplaced_count == 0
    assert report.isolation > 80
