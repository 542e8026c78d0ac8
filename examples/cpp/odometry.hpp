// Frame-to-frame RGB-D odometry, by ORB and PnP. It stands in for your frontend, and knows nothing of loops.
#pragma once

#include <opencv2/calib3d.hpp>
#include <opencv2/core/affine.hpp>
#include <opencv2/features2d.hpp>
#include <vector>

class Odometry {
 public:
  // fx, fy, cx, cy, and then any of OpenCV's distortion values.
  explicit Odometry(const std::vector<double>& camera)
      : intrinsics_(camera.at(0), 0, camera.at(2), 0, camera.at(1), camera.at(3), 0, 0, 1),
        distortion_(camera.begin() + 4, camera.end()) {}

  // The camera in the first camera's frame.
  cv::Matx44d pose() const { return pose_.matrix; }

  // Move on to a grey image and its depth in millimetres. False if tracking was lost, which leaves the pose as it is.
  bool track(const cv::Mat& image, const cv::Mat_<std::uint16_t>& depth) {
    std::vector<cv::KeyPoint> keypoints;
    cv::Mat descriptors;
    orb_->detectAndCompute(image, cv::noArray(), keypoints, descriptors);
    std::vector<cv::Point2f> pixels, rays;
    cv::KeyPoint::convert(keypoints, pixels);
    if (!pixels.empty()) cv::undistortPoints(pixels, rays, intrinsics_, distortion_);

    const bool tracked = !started_ || step_to(descriptors, rays);
    started_ = true;
    points_.clear();
    descriptors_ = cv::Mat();
    for (std::size_t i = 0; i < pixels.size(); ++i) {
      if (const float z = depth(cv::Point(pixels[i])) / 1000.0f; z > 0) {
        points_.emplace_back(rays[i].x * z, rays[i].y * z, z);
        descriptors_.push_back(descriptors.row(int(i)));
      }
    }
    return tracked;
  }

 private:
  static constexpr std::size_t least_inliers = 20;
  static constexpr double inlier_pixels = 3;

  bool step_to(const cv::Mat& descriptors, const std::vector<cv::Point2f>& rays) {
    if (std::min(points_.size(), rays.size()) < least_inliers) return false;
    std::vector<cv::DMatch> matches;
    cv::BFMatcher(cv::NORM_HAMMING, true).match(descriptors_, descriptors, matches);
    if (matches.size() < least_inliers) return false;
    std::vector<cv::Point3f> before;
    std::vector<cv::Point2f> now;
    for (const cv::DMatch& match : matches) {
      before.push_back(points_[match.queryIdx]);
      now.push_back(rays[match.trainIdx]);
    }
    cv::Vec3d turn, shift;
    std::vector<int> inliers;
    const bool found = cv::solvePnPRansac(before, now, cv::Matx33d::eye(), cv::noArray(), turn, shift, false, 500,
                                          float(inlier_pixels / intrinsics_(0, 0)), 0.99, inliers);
    if (!found || inliers.size() < least_inliers) return false;
    // RANSAC's own last fit can put a flat scene behind the camera, so fit its inliers again, from standing still.
    for (std::size_t i = 0; i < inliers.size(); ++i) {
      before[i] = before[inliers[i]];
      now[i] = now[inliers[i]];
    }
    before.resize(inliers.size());
    now.resize(inliers.size());
    turn = shift = cv::Vec3d();
    cv::solvePnP(before, now, cv::Matx33d::eye(), cv::noArray(), turn, shift, true);
    pose_ = pose_ * cv::Affine3d(turn, shift).inv();
    return true;
  }

  const cv::Matx33d intrinsics_;
  const std::vector<double> distortion_;
  const cv::Ptr<cv::ORB> orb_ = cv::ORB::create(1000);
  cv::Affine3d pose_;
  bool started_ = false;
  std::vector<cv::Point3f> points_;  // The previous frame's features that have depth, in its camera's frame.
  cv::Mat descriptors_;
};
