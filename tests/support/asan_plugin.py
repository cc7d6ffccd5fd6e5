"""A pytest plugin for builds with AddressSanitizer."""

import pytest


@pytest.fixture(autouse=True, scope="session")
def isolate_sanitizer_runtime():
    """Python has the runtime preloaded, since it loads the library. Its children do not: the
    command links its own, with the leak check that Python would not pass."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("LD_PRELOAD")
        # With the default status of 1, a sanitizer report would look like an expected failure.
        options = "exitcode=99:allocator_may_return_null=1:verify_asan_link_order=0"
        # GCC 12's leak checker can crash on the thread-local storage of a plugin's libraries.
        patch.setenv("ASAN_OPTIONS", f"{options}:intercept_tls_get_addr=0")
        patch.setenv("UBSAN_OPTIONS", "exitcode=99:print_stacktrace=1")
        yield
