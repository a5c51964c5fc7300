import pytest

from ako.worker.faults import CompilerError
from ako.worker.languages.cpp import builds
from ako.worker.languages.cpp.diagnostics import first_error


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ('a b/k.cu(12): error: identifier "y" is undefined', 'a b/k.cu:12: identifier "y" is undefined'),
        ("k.cu(3): error #20011-D: calling a __host__ function", "k.cu:3: calling a __host__ function"),
        ("In file included from m.cpp:1:\nk.h:2:10: fatal error: no.h: No such file", "k.h:2: no.h: No such file"),
        ("ptxas error   : Entry function 'k' uses too much", "ptxas error : Entry function 'k' uses too much"),
        ("nvcc fatal   : Unknown option '-q'", "nvcc fatal : Unknown option '-q'"),
        ("/usr/bin/ld: cannot find -lno: No such file", "/usr/bin/ld: cannot find -lno: No such file"),
    ],
)
def test_the_first_real_message_is_found_among_commands_and_warnings(output, message):
    noise = "Error building extension 'k': [1/2] nvcc -Werror -c k.cu\nFAILED: k.o\nk.cu(2): warning #177-D: unused\n"
    assert str(first_error(f"{noise}{output}\nk.cu(99): error: a later one\nninja: build stopped")) == message


def test_a_header_that_is_included_from_another_folder_is_named_as_the_users_file():
    with (
        pytest.raises(CompilerError, match=r"^solution/k\.h:2: no y$"),
        builds._explained({"/copy/k.h": "solution/k.h"}),
    ):
        raise RuntimeError("/copy/a/b/../../k.h:2:10: error: no y")
