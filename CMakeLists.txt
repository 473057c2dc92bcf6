cmake_minimum_required(VERSION 3.18)
project(livepath LANGUAGES CXX)

option(LIVEPATH_WERROR "Fail the build on a compiler warning" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(PYBIND11_FINDPYTHON ON)
include(CheckCXXCompilerFlag)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

set(bindings
  csrc/bindings/attention_ops.cpp
  csrc/bindings/expert_ops.cpp
  csrc/bindings/linear_op.cpp
  csrc/bindings/low_rank_op.cpp
  csrc/bindings/module.cpp
  csrc/bindings/route_op.cpp
  csrc/bindings/row_ops.cpp
  csrc/bindings/sample_op.cpp
  csrc/bindings/state_ops.cpp
  csrc/bindings/weight_ops.cpp)
# NO_EXTRAS: link-time optimisation would mix code built for different instruction sets.
pybind11_add_module(_native NO_EXTRAS
  ${bindings}
  csrc/formats/blocks.cpp
  csrc/formats/packing.cpp
  csrc/isa/amx_emulated.cpp
  csrc/isa/dispatch.cpp
  csrc/isa/portable.cpp
  csrc/runtime/executor.cpp
  csrc/runtime/file_reader.cpp
  csrc/runtime/thread_pool.cpp)
# Compiled as one file, because pybind11's headers take longer than the bindings do.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${bindings} PROPERTIES UNITY_GROUP bindings)
target_include_directories(_native PRIVATE csrc)
target_link_libraries(_native PRIVATE Threads::Threads)

# A compiler that chose where to fuse a multiply and an add could round differently in each tile shape.
target_compile_options(_native PRIVATE -ffp-contract=off -Wall -Wextra -Wshadow)
if(LIVEPATH_WERROR)
  target_compile_options(_native PRIVATE -Werror)
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(instruction_sets avx2 avx512 avx512_vnni avx512_bf16)
  set(newer_sets avx_vnni amx)
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx_vnni ${avx2} -mavxvnni)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set(avx512_vnni ${avx512} -mavx512vnni)
  set(avx512_bf16 ${avx512} -mavx512bf16)
  set(amx ${avx512_vnni} -mavx512bf16 -mamx-tile -mamx-bf16 -mamx-int8)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(instruction_sets neon)
  set(newer_sets neon_i8mm)
  set(neon -march=armv8.2-a+dotprod)
  set(neon_i8mm -march=armv8.2-a+dotprod+i8mm)
endif()
# An older compiler leaves these out. They are detected only on Linux.
foreach(isa ${newer_sets})
  string(REPLACE ";" " " flags "${${isa}}")
  check_cxx_compiler_flag("${flags}" compiles_${isa})
  if(compiles_${isa} AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
    list(APPEND instruction_sets ${isa})
    target_compile_definitions(_native PRIVATE LIVEPATH_HAS_${isa})
  endif()
endforeach()
foreach(isa ${instruction_sets})
  target_sources(_native PRIVATE csrc/isa/${isa}.cpp)
  set_source_files_properties(csrc/isa/${isa}.cpp PROPERTIES COMPILE_OPTIONS "${${isa}}")
endforeach()
# It is only for tests, and optimising it would take longer than they do.
set_source_files_properties(csrc/isa/amx_emulated.cpp PROPERTIES COMPILE_OPTIONS -O1)

install(TARGETS _native LIBRARY DESTINATION livepath)
