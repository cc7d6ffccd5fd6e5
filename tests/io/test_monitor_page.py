"""The monitor's page, in headless Chromium."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from monitor_client import (
    CENTRE,
    FM_HZ,
    RATE,
    TONE_DB,
    TONE_HZ,
    play_band,
    requires_monitor,
    start_monitor,
)
from processes import wait_until

pytestmark = requires_monitor
LEFT_MARGIN = 46  # pixels to the left of the plots


class Page:
    def __init__(self, driver):
        self.driver = driver

    def load_monitor(self, monitor):
        self.driver.get("about:blank")
        self.driver.get_log("browser")
        self.driver.get(monitor.url)
        wait_until(lambda: "dBFS" in self.get_text("#peak"))

    def run_script(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def find_element(self, selector):
        return self.driver.find_element("css selector", selector)

    def get_text(self, selector):
        return self.run_script("return document.querySelector(arguments[0]).textContent", selector)

    def get_table(self, selector):
        rows = "[...document.querySelector(arguments[0]).rows]"
        return self.run_script(
            f"return {rows}.map(r => [...r.cells].map(c => c.textContent))", selector
        )

    def get_pixels(self, selector, row_count):
        """Return the top rows of a plot, as [row][column][RGBA]."""
        script = """
            const [canvas, left, rowCount] = arguments;
            const context = canvas.getContext("2d");
            return [...context.getImageData(left, 0, canvas.width - left, rowCount).data];"""
        return np.reshape(
            self.run_script(script, self.find_element(selector), LEFT_MARGIN, row_count),
            (row_count, -1, 4),
        )

    def send_mouse_event(self, frequency, **event):
        """Dispatch `event` at `frequency` in the spectrum, which must not be zoomed."""
        box = self.find_element("#overlay").rect
        x = (
            box["x"]
            + LEFT_MARGIN
            + ((frequency - CENTRE) / RATE + 0.5) * (box["width"] - LEFT_MARGIN)
        )
        self.driver.execute_cdp_cmd(
            "Input.dispatchMouseEvent", {"x": x, "y": box["y"] + 50} | event
        )


@pytest.fixture(scope="module")
def page():
    webdriver = pytest.importorskip("selenium.webdriver")
    # Ubuntu's chromedriver is a wrapper script that fails if the snap is not installed.
    if subprocess.run("chromedriver --version", shell=True, capture_output=True).returncode:
        pytest.skip("chromedriver is not installed")
    options = webdriver.ChromeOptions()
    for flag in [
        "--headless",
        "--no-sandbox",  # the sandbox does not work for root
        "--disable-dev-shm-usage",
        "--disable-gpu",
        "--mute-audio",
        "--window-size=1280,800",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]:
        options.add_argument(flag)
    service = webdriver.chrome.service.Service(shutil.which("chromedriver"))
    with webdriver.Chrome(service=service, options=options) as driver:
        yield Page(driver)


def get_peak_frequency(page):
    return float(page.get_text("#peak").split()[0]) * 1e6


def check_tone(page):
    megahertz, _, level, _ = page.get_text("#peak").split()
    assert float(megahertz) * 1e6 == pytest.approx(TONE_HZ, abs=10)
    assert float(level) == pytest.approx(TONE_DB, abs=0.15)

    trace = page.get_pixels("#spectrum", 120)
    _, columns = np.nonzero((trace[..., 2] > 200) & (trace[..., 0] < 100) & (trace[..., 3] > 100))
    waterfall = page.get_pixels("#waterfall", 1)[0]
    peak_column = np.argmax(waterfall[:, 0] - waterfall[:, 1])
    for column in columns[0], peak_column:
        assert column == pytest.approx(((TONE_HZ - CENTRE) / RATE + 0.5) * len(waterfall), abs=3)


def check_lists(page):
    wait_until(lambda: len(page.get_table("#channels")) == 16)
    powers = {float(row[0]) * 1e6: float(row[2]) for row in page.get_table("#channels")}
    assert list(powers)[:2] == [CENTRE + 37500, FM_HZ]
    assert list(powers.values())[:2] == pytest.approx([TONE_DB, -20], abs=0.15)
    wait_until(
        lambda: any(abs(float(row[0]) * 1e6 - TONE_HZ) < 200 for row in page.get_table("#signals"))
    )


def check_audio(page):
    page.run_script("""
        const start = AudioBufferSourceNode.prototype.start;
        window.playedBuffers = [];
        AudioBufferSourceNode.prototype.start = function (when) {
          playedBuffers.push([...this.buffer.getChannelData(0)]);
          start.call(this, when);
        };""")
    for event_type in "mousePressed", "mouseReleased":
        page.send_mouse_event(FM_HZ + 3000, type=event_type, button="left", clickCount=1)
    wait_until(lambda: page.run_script("return playedBuffers.flat().length") > 14400)
    audio = page.run_script("return playedBuffers.flat().slice(-4800)")
    assert np.argmax(np.abs(np.fft.rfft(audio))) * 10 == 1000
    assert page.find_element("#frequency").get_property("value") == "144.950000"


def check_controls(page):
    """The spectrum must be zoomed in, away from the tone."""
    for selector in "#reset-zoom", "#peak-hold", "#fit", "#play":
        page.find_element(selector).click()
    wait_until(lambda: abs(get_peak_frequency(page) - TONE_HZ) < 200)
    assert page.get_text("#play") == "Play"
    page.find_element("#fft-size option").click()
    wait_until(lambda: page.get_text("#resolution") == "781 Hz bins")
    page.find_element("#freeze").click()
    assert page.find_element("#freeze").get_attribute("aria-pressed") == "true"


def test_plots_lists_audio_and_controls(page, tmp_path):
    """A single test, since each pytest worker would start its own browser."""
    with play_band(tmp_path) as monitor:
        page.load_monitor(monitor)
        assert page.get_text("#centre") == "145.000000 MHz"
        check_tone(page)
        check_lists(page)
        check_audio(page)
        for _ in range(8):
            page.send_mouse_event(FM_HZ, type="mouseWheel", deltaX=0, deltaY=-100)
        wait_until(lambda: abs(get_peak_frequency(page) - FM_HZ) < 3000)
        check_controls(page)
        assert page.driver.get_log("browser") == []
        resource_urls = page.run_script(
            "return performance.getEntriesByType('resource').map(r => r.name)"
        )
        assert all(url.startswith(monitor.url) for url in resource_urls)
    wait_until(lambda: page.get_text("#state") in ("ended", "not connected"))


def test_block_names_are_not_parsed_as_html(page, tmp_path):
    name = "&lt;b&gt;R&amp;D"  # a name cannot contain < itself
    blocks = {name: {"type": "signal_source", "signal": "tone"}, "out": {"type": "null_sink"}}
    (tmp_path / "g.yaml").write_text(json.dumps({"blocks": blocks, "connect": [f"{name} -> out"]}))
    with start_monitor(tmp_path, "run", "g.yaml", "--device", "cpu") as monitor:
        page.load_monitor(monitor)
        assert page.get_text(".block b") == name
        assert "1 MS/s cf32" in page.get_text(".block")
        assert page.run_script("return document.querySelectorAll('#edges path').length") == 2
