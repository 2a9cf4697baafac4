import signal

import pytest

from halrp.errors import InputError
from pipeline.errors import SweepError, raise_if_signalled, reported


def status_of(action):
    with pytest.raises(SystemExit) as caught, reported():
        action()
    return caught.value.code


@pytest.mark.parametrize(("error", "status"), [(InputError("x"), 2), (SweepError("x"), 1), (KeyboardInterrupt(), 130)])
def test_each_kind_of_error_has_its_status(error, status):
    def fail():
        raise error

    assert status_of(fail) == status


@pytest.fixture(params=[signal.SIGTERM, signal.SIGHUP])
def number(request):
    before = signal.signal(request.param, signal.SIG_DFL)
    yield request.param
    signal.signal(request.param, before)


def test_a_signal_unwinds_once_and_is_named(number, capsys):
    cleaned = []

    def work():
        try:
            signal.raise_signal(number)
        finally:
            signal.raise_signal(number)
            cleaned.append(True)

    assert status_of(work) == 128 + number and cleaned
    assert capsys.readouterr().err == f"Interrupted by {number.name}.\n"
    assert signal.getsignal(number) == signal.SIG_DFL


def test_a_signal_whose_interrupt_was_dropped_is_not_lost(number):
    def work():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(number)
        raise_if_signalled()

    assert status_of(work) == 128 + number


def test_a_signal_stays_ignored_as_under_nohup(number):
    signal.signal(number, signal.SIG_IGN)
    with reported():
        signal.raise_signal(number)
        assert signal.getsignal(number) == signal.SIG_IGN
