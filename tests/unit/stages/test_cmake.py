import re

from world import write

from ako.stages.init import cmake

PROJECT = """
    # set(FLAGS -DCOMMENT)
    include(${CMAKE_CURRENT_LIST_DIR}/cmake/flags.cmake)
    include(cmake/missing.cmake)
    if (DEVICE STREQUAL "cpu")
      include(cmake/cpu.cmake)
    endif()
    set(FLAGS -DLAST)
"""
FLAGS = """
    include(flags.cmake)
    if (LANGUAGE STREQUAL "HIP")
      if (WITH_FP8)
        set(FLAGS -DNESTED)
      endif()
      set(FLAGS -DUSE_ROCM)
    elseif(LANGUAGE STREQUAL "CUDA" OR HIP_FOUND)
      set(FLAGS -DENABLE_FP8)
    endif()
    IF(USE_ROCM)
      set(FLAGS -DAMD)
    ELSE(USE_ROCM)
      set(FLAGS -DNVIDIA)
    ENDIF()
    if(NOT USE_ROCM)
      set(FLAGS -DNOT_AMD)
    endif()
    if(SHIPPED)
      set(FLAGS -DSHIPPED)
    endif()
"""


def test_included_files_count_and_branches_for_other_devices_do_not():
    root = write("p", {"CMakeLists.txt": PROJECT, "cmake/flags.cmake": FLAGS, "cmake/cpu.cmake": "set(FLAGS -DCPU)"})
    found = re.findall(r"-D(\w+)", cmake.for_cuda(root / "CMakeLists.txt"))
    assert found == ["ENABLE_FP8", "NVIDIA", "NOT_AMD", "SHIPPED", "LAST"]
