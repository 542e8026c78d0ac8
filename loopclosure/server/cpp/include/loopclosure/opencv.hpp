// OpenCV's types wherever the client takes an Array or a Matrix, and back.
#pragma once

#include <opencv2/core.hpp>

#include "keyframe.hpp"

namespace loopclosure {

template <class T>
inline constexpr bool is_opencv_matrix = std::is_base_of_v<cv::Mat, T> || std::is_same_v<cv::MatExpr, T>;

// Shares the pixels, as a cv::Mat's copy does. An empty one is "not given".
template <class Mat>
struct Adapter<Array, Mat, std::enable_if_t<is_opencv_matrix<Mat>>> {
  static Array convert(const cv::Mat& mat) {
    if (mat.empty()) return {};
    if (mat.dims > 2) throw Error("InputError", "a cv::Mat must have two dimensions");
    Array::Shape shape{std::size_t(mat.rows), std::size_t(mat.cols)};
    if (mat.channels() > 1) shape.push_back(std::size_t(mat.channels()));
    const auto view = [&](auto value) {
      return Array::view(mat.ptr<decltype(value)>(), shape, mat.step[0], std::make_shared<cv::Mat>(mat));
    };
    switch (mat.depth()) {
      case CV_8U: return view(std::uint8_t());
      case CV_8S: return view(std::int8_t());
      case CV_16U: return view(std::uint16_t());
      case CV_16S: return view(std::int16_t());
      case CV_32S: return view(std::int32_t());
      case CV_32F: return view(float());
      case CV_64F: return view(double());
      default: throw Error("InputError", "a cv::Mat must hold integers, floats or doubles");
    }
  }
};

// A float or double cv::Mat of that size, as ORB-SLAM2 keeps its poses.
template <std::size_t Rows, std::size_t Columns, class Mat>
struct Adapter<Matrix<Rows, Columns>, Mat, std::enable_if_t<is_opencv_matrix<Mat>>> {
  static Matrix<Rows, Columns> convert(const cv::Mat& mat) {
    if (mat.size() != cv::Size(Columns, Rows) || mat.channels() != 1) {
      throw Error("InputError", "a cv::Mat is not " + std::to_string(Rows) + "x" + std::to_string(Columns));
    }
    Matrix<Rows, Columns> matrix;
    mat.convertTo(cv::Mat(Rows, Columns, CV_64F, matrix.data()), CV_64F);
    return matrix;
  }
};

template <std::size_t Rows, std::size_t Columns, class T, int M, int N>
struct Adapter<Matrix<Rows, Columns>, cv::Matx<T, M, N>, std::enable_if_t<M == Rows && N == Columns>> {
  static Matrix<Rows, Columns> convert(const cv::Matx<T, M, N>& matx) { return cv::Mat(matx); }
};

// For `points3d`.
template <class T>
struct Adapter<Array, std::vector<cv::Point3_<T>>> {
  static Array convert(const std::vector<cv::Point3_<T>>& points) {
    std::vector<T> values;
    for (const auto& point : points) values.insert(values.end(), {point.x, point.y, point.z});
    return Array(std::move(values), {points.size(), 3});
  }
};

inline Features features_of(const std::vector<cv::KeyPoint>& keypoints, const cv::Mat& descriptors, cv::Size size) {
  constexpr double orb_patch = 31;  // OpenCV's keypoint size at the finest level.
  std::vector<float> points, angles, scales;
  for (const cv::KeyPoint& keypoint : keypoints) {
    points.insert(points.end(), {keypoint.pt.x, keypoint.pt.y});
    angles.push_back(keypoint.angle);
    scales.push_back(static_cast<float>(keypoint.size / orb_patch));
  }
  return {Array(std::move(points), {keypoints.size(), 2}), descriptors, {size.width, size.height},
          Array(std::move(angles)), Array(std::move(scales))};
}

template <std::size_t Rows, std::size_t Columns>
cv::Matx<double, Rows, Columns> to_matx(const Matrix<Rows, Columns>& matrix) {
  return cv::Matx<double, Rows, Columns>(matrix.data());
}

}  // namespace loopclosure
