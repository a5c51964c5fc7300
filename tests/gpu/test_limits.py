from integration import test_limits as shared


def test_a_case_too_big_for_the_device_is_named_and_the_others_run():
    shared.test_a_case_too_big_for_the_device_is_named_and_the_others_run("GPU")
