// Turns NumPy arrays into the kernels' views, refusing any that a kernel could not safely use.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "kernels/kernel_set.h"

namespace livepath {

namespace py = pybind11;

// Kernels index rows and columns with an int, and round them up.
constexpr py::ssize_t kMaxExtent = py::ssize_t{1} << 30;

inline void require(bool condition, const char* name, const char* message) {
  if (!condition) throw std::invalid_argument(std::string(name) + " " + message);
}

inline void require_index(int index, int limit, const char* name) {
  if (index < 0 || index >= limit) {
    throw std::out_of_range(std::string(name) + " " + std::to_string(index) + " is outside 0.." + std::to_string(limit - 1));
  }
}

// The array's memory, once all its axes from `dense_from` on are known to be contiguous.
template <class T>
T* checked_data(const py::array& array, int axes, int dense_from, const char* name) {
  require(py::isinstance<py::array_t<std::remove_const_t<T>>>(array), name, "has the wrong dtype");
  require(array.ndim() == axes, name, "has the wrong number of axes");
  require(std::is_const_v<T> || array.writeable(), name, "is read-only");
  require(reinterpret_cast<uintptr_t>(array.data()) % alignof(T) == 0, name, "is misaligned");
  py::ssize_t dense_stride = sizeof(T);
  for (int axis = axes - 1; axis >= 0; --axis) {
    require(array.shape(axis) > 0 && array.shape(axis) <= kMaxExtent, name, "is empty or too large");
    const py::ssize_t stride = array.shape(axis) == 1 ? dense_stride : array.strides(axis);
    require(axis < dense_from ? stride >= dense_stride && stride % sizeof(T) == 0 : stride == dense_stride, name,
            "is not contiguous");
    dense_stride *= array.shape(axis);
  }
  return static_cast<T*>(const_cast<void*>(array.data()));
}

template <class T>
T* checked_vector(const py::array& array, py::ssize_t length, const char* name) {
  T* data = checked_data<T>(array, 1, 0, name);
  require(array.shape(0) == length, name, "has the wrong length");
  return data;
}

inline const float* optional_vector(const std::optional<py::array>& array, py::ssize_t length, const char* name) {
  return array ? checked_vector<const float>(*array, length, name) : nullptr;
}

template <class T>
Matrix<T> checked_matrix(const py::array& array, const char* name) {
  T* data = checked_data<T>(array, 2, 1, name);
  return {data, static_cast<int>(array.shape(0)), static_cast<int>(array.shape(1)),
          array.strides(0) / static_cast<ptrdiff_t>(sizeof(T))};
}

template <class T>
Matrix<T> checked_matrix(const py::array& array, int rows, int columns, const char* name) {
  const Matrix<T> matrix = checked_matrix<T>(array, name);
  require(matrix.rows == rows && matrix.columns == columns, name, "has the wrong shape");
  return matrix;
}

// [rows][heads][width], with any gaps between rows and between heads.
template <class T>
struct Heads {
  Matrix<T> first;
  int count;
  ptrdiff_t stride;

  Matrix<T> operator[](int head) const { return {first.data + head * stride, first.rows, first.columns, first.stride}; }
};

template <class T>
Heads<T> checked_heads(const py::array& array, const char* name) {
  T* data = checked_data<T>(array, 3, 2, name);
  const auto stride = [&](int axis) { return array.strides(axis) / static_cast<ptrdiff_t>(sizeof(T)); };
  return {{data, static_cast<int>(array.shape(0)), static_cast<int>(array.shape(2)), stride(0)},
          static_cast<int>(array.shape(1)), stride(1)};
}

// Keeps a launch's arrays alive for as long as it can run.
inline std::shared_ptr<void> hold(std::initializer_list<py::object> arrays) {
  return std::make_shared<std::vector<py::object>>(arrays);
}

}  // namespace livepath
