// A small RGB-D odometry that corrects its trajectory through `loopclosure serve`.
//
//   rgbd_slam RECORDING OUT FX FY CX CY [K1 K2 P1 P2 K3]
//
// RECORDING holds images/, depth/ (16-bit PNGs in millimetres) and times.txt (seconds, a line for each image).
// OUT gets odometry.txt and trajectory.txt in TUM form, and loops.csv.
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <loopclosure/client.hpp>
#include <loopclosure/opencv.hpp>
#include <opencv2/imgcodecs.hpp>

#include "odometry.hpp"

namespace fs = std::filesystem;

std::vector<cv::String> files_in(const fs::path& folder) {
  std::vector<cv::String> files;
  cv::glob(folder.string(), files);
  return files;
}

cv::Mat read_image(const std::string& file, int mode) {
  cv::Mat image = cv::imread(file, mode);
  if (image.empty()) throw std::runtime_error("cannot read " + file);
  return image;
}

std::ofstream create(const fs::path& file) {
  if (fs::exists(file)) throw std::runtime_error(file.string() + " exists already");
  std::ofstream stream;
  stream.exceptions(std::ios::failbit | std::ios::badbit);
  stream.open(file);
  return stream;
}

void write_tum(std::ostream& file, const loopclosure::Trajectory& trajectory, const loopclosure::Poses& poses) {
  for (std::size_t i = 0; i < poses.size(); ++i) {
    const cv::Affine3d pose(loopclosure::to_matx(poses[i]));
    const cv::Vec3d position = pose.translation(), turn = pose.rvec();
    const double angle = cv::norm(turn);
    const cv::Vec3d axis = turn * (angle > 0 ? std::sin(angle / 2) / angle : 0);
    file << std::fixed << std::setprecision(9) << *trajectory.stamps_ns[i] / 1e9L << std::setprecision(15);
    for (double value : {position[0], position[1], position[2], axis[0], axis[1], axis[2], std::cos(angle / 2)}) {
      file << ' ' << value;
    }
    file << '\n';
  }
}

void run(const fs::path& recording, const fs::path& out, const std::vector<double>& camera) {
  const auto images = files_in(recording / "images"), depths = files_in(recording / "depth");
  if (images.size() != depths.size()) throw std::runtime_error("each image needs one depth image");
  std::ifstream times(recording / "times.txt");
  fs::create_directories(out);
  auto loops = create(out / "loops.csv");
  auto raw = create(out / "odometry.txt"), corrected = create(out / "trajectory.txt");
  loops << "query,match,inliers,pose_kind\n";
  const auto write_loops = [&](const std::vector<loopclosure::Loop>& found) {
    for (const loopclosure::Loop& loop : found) {
      loops << loop.query_id << ',' << loop.match_id << ',' << loop.inliers.size() << ','
            << loop.pose_kind.value_or("") << '\n';
    }
  };

  loopclosure::Options options;
  options.pinhole = camera;
  loopclosure::Client client(options);
  const auto collect = [&] {
    for (auto results = client.poll(); !results.empty(); results = client.poll()) {
      for (const loopclosure::Result& result : results) write_loops(result.loops);
    }
  };

  Odometry odometry(camera);
  for (std::size_t i = 0; i < images.size(); ++i) {
    const cv::Mat image = read_image(images[i], cv::IMREAD_GRAYSCALE);
    const cv::Mat depth = read_image(depths[i], cv::IMREAD_ANYDEPTH);
    if (depth.type() != CV_16U || depth.size() != image.size()) {
      throw std::runtime_error(depths[i] + " must have 16 bits, and the size of its image");
    }
    long double seconds = 0;
    if (!(times >> seconds)) throw std::runtime_error("times.txt has no time for " + images[i]);
    const bool tracked = odometry.track(image, depth);

    loopclosure::Keyframe keyframe;
    keyframe.id = i;
    keyframe.stamp_ns = std::llround(seconds * 1e9L);
    keyframe.image = image;
    keyframe.depth = depth;
    keyframe.odometry = odometry.pose();
    keyframe.odometry_reset = !tracked;
    if (client.pending() == options.capacity) client.wait();  // Files can wait. A live camera would drop the keyframe.
    client.submit(keyframe);
    collect();
  }
  client.wait();
  collect();
  write_loops(client.flush());

  const loopclosure::Trajectory trajectory = client.optimise();
  write_tum(raw, trajectory, trajectory.odometry);
  write_tum(corrected, trajectory, trajectory.poses);
  for (std::ofstream* file : {&loops, &raw, &corrected}) file->close();
  std::cout << "wrote " << trajectory.poses.size() << " poses to " << (out / "trajectory.txt").string() << '\n';
}

int main(int count, char** words) {
  if (count < 7) {
    std::cerr << "usage: rgbd_slam RECORDING OUT FX FY CX CY [K1 K2 P1 P2 K3]\n";
    return 2;
  }
  cv::setNumThreads(0);  // Leaves the other cores to the detector.
  try {
    std::vector<double> camera;
    for (int i = 3; i < count; ++i) camera.push_back(std::stod(words[i]));
    run(words[1], words[2], camera);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
