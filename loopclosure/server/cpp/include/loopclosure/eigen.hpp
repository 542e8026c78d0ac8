// Eigen's types wherever the client takes an Array or a Matrix, and back. All of these copy.
#pragma once

#include <Eigen/Geometry>

#include "array.hpp"

namespace loopclosure {

template <class T>
inline constexpr bool is_eigen_matrix = std::is_base_of_v<Eigen::MatrixBase<T>, T>;

// A matrix or an expression of any storage order. A type with one column is a vector.
template <class From>
struct Adapter<Array, From, std::enable_if_t<is_eigen_matrix<From>>> {
  static Array convert(const From& from) {
    using Scalar = typename From::Scalar;
    using RowMajor = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    std::vector<Scalar> values(std::size_t(from.size()));
    Eigen::Map<RowMajor>(values.data(), from.rows(), from.cols()) = from;
    if (From::ColsAtCompileTime == 1) return Array(std::move(values));
    return Array(std::move(values), {std::size_t(from.rows()), std::size_t(from.cols())});
  }
};

template <std::size_t Rows, std::size_t Columns, class From>
struct Adapter<Matrix<Rows, Columns>, From, std::enable_if_t<is_eigen_matrix<From>>> {
  static Matrix<Rows, Columns> convert(const From& from) {
    if (std::size_t(from.rows()) != Rows || std::size_t(from.cols()) != Columns) {
      throw Error("InputError", "an Eigen matrix is not " + std::to_string(Rows) + "x" + std::to_string(Columns));
    }
    Matrix<Rows, Columns> matrix;
    Eigen::Map<Eigen::Matrix<double, Rows, Columns, Eigen::RowMajor>>(matrix.data()) = from.template cast<double>();
    return matrix;
  }
};

template <class Scalar, int Mode, int Storage>
struct Adapter<Pose, Eigen::Transform<Scalar, 3, Mode, Storage>> {
  static Pose convert(const Eigen::Transform<Scalar, 3, Mode, Storage>& transform) { return transform.matrix(); }
};

template <std::size_t Rows, std::size_t Columns>
Eigen::Matrix<double, Rows, Columns> to_eigen(const Matrix<Rows, Columns>& matrix) {
  return Eigen::Map<const Eigen::Matrix<double, Rows, Columns, Eigen::RowMajor>>(matrix.data());
}

}  // namespace loopclosure
