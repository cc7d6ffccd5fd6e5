"""Blocks that do not turn samples into samples, and the files that test them."""

TESTED_IN = {
    "app_sink": "test_block_cases.py",
    "app_source": "test_block_cases.py",
    "control": "test_control.py",
    "control_client": "test_control.py",
    "file_sink": "test_write_files.py",
    "file_source": "test_read_*.py",
    "monitor": "test_monitor*.py",
    "null_sink": "test_signal_source.py",
    "power_table": "test_command.py",
    "rtl_tcp_source": "test_rtl_tcp.py",
    "signal_source": "test_signal_source.py",
    "soapy_inventory": "test_radio_discovery.py",
    "soapy_source": "test_soapy.py",
    "stages": "test_block_cases.py",
    "tiles": "test_write_files.py",
    "tuner_channels": "cases/tuner.py",
    "tuner_spectra": "cases/tuner.py",
    "vita49_source": "test_vita49.py",
    "zmq_sink": "test_zmq*.py",
    "zmq_source": "test_zmq*.py",
}
