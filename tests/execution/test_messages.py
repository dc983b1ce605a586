import pytest
from hypothesis import given
from hypothesis import strategies as st

from alwpr_cli.execution.messages import sanitize_message

SECRET = "27000@licence.example"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\x1b[1;31merror\x1b[0m: τ\tx", "error: τ\tx"),
        ("\x1b]0;title\x07a\x1b]8;;file:x\x1b\\b\x1bc\x9b2J\x08", "ab"),
        ("10%\r20%\r\n", "10%\n20%\n"),
    ],
)
def test_terminal_escapes_are_stripped(text, expected):
    assert sanitize_message(text, {}) == expected


@given(st.text(st.sampled_from("\x1b\x9b\x07\r[]0;m\\P a\udc80")))
def test_sanitized_text_is_printable(text):
    assert sanitize_message(text, {}).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("value", "text", "expected"),
    [
        ("1", "exited with status 1", "exited with status 1"),
        ("true", "(yes || true)", "(yes || true)"),
        ("false", "converged: false", "converged: false"),
        ("k9x", "key k9x, not k9xy", "key <redacted>, not k9xy"),
        ("7731", "PIN 7731 at 0.7731", "PIN <redacted> at 0.7731"),
        (SECRET, f"-c{SECRET}.", "-c<redacted>."),
        ("abcdefgh-{{ run }}", "abcdefgh-12", "<redacted>12"),
        ("abcd\\efgh", "KeyError: 'abcd\\\\efgh'", "KeyError: '<redacted>'"),
        ("abcdefgh", "abcd\x1b[0mefgh", "<redacted>"),
    ],
)
def test_only_distinctive_environment_values_are_redacted(value, text, expected):
    assert sanitize_message(text, {"KEY": value}) == expected


@pytest.mark.parametrize(
    "solver",
    [
        "command: sh sim.sh {{ x }}\noutputs: {y: {file: stdout}}",
        "python: model.py:raise_error",
        "python: model.py:return_text",
    ],
)
def test_failed_run_contains_no_secret_and_no_escape(factory, solver):
    factory.write_file("sim.sh", r'printf "\033[31mdenied $KEY\n"; exit 1')
    factory.write_file(
        "model.py",
        """
        import os
        def raise_error(x):
            print("\\033[31mdenied", os.environ["KEY"])
            raise ValueError("\\033[2J" + "." * 295 + os.environ["KEY"])
        def return_text(x):
            return "denied " + os.environ["KEY"]
        """,
    )
    result = factory.run_task(f"solver:\n  environment: {{KEY: {SECRET}}}\n  {solver}")
    assert "denied <redacted>" in result.failure + result.details
    record = (factory.runs_directory / ".calls/000001").read_text()
    for text in (result.failure, result.details, record, str(factory.solvers[0].get_fingerprint())):
        assert SECRET[:7] not in text and "\x1b" not in text


def test_load_error_contains_no_secret(factory):
    factory.write_file("model.py", "import os\nraise ValueError(os.environ['KEY'])")
    message = factory.get_config_error(f"solver: {{python: 'model.py:f', environment: {{KEY: {SECRET}}}}}")
    assert "ValueError: <redacted>" in message and SECRET not in message
