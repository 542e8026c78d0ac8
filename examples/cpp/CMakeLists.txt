cmake_minimum_required(VERSION 3.18)
project(rgbd_slam CXX)

find_package(loopclosure REQUIRED)  # -Dloopclosure_DIR="$(loopclosure serve --cmake-dir)"
add_executable(rgbd_slam rgbd_slam.cpp)
target_link_libraries(rgbd_slam PRIVATE loopclosure::client)

# Debian has OpenCV's CMake package only in libopencv-dev, which brings every module. These five are enough.
find_path(OPENCV_INCLUDE_DIR opencv2/core.hpp PATH_SUFFIXES opencv4 REQUIRED)
target_include_directories(rgbd_slam SYSTEM PRIVATE ${OPENCV_INCLUDE_DIR})
foreach(module core imgproc imgcodecs features2d calib3d)
  find_library(OPENCV_${module} opencv_${module} REQUIRED)
  target_link_libraries(rgbd_slam PRIVATE ${OPENCV_${module}})
endforeach()
