cmake_minimum_required(VERSION 3.18)
project(client_test CXX)

add_subdirectory(../../examples/cpp example)

find_package(loopclosure REQUIRED)
find_package(Eigen3 REQUIRED)
add_executable(client_test client_test.cpp)
target_include_directories(client_test SYSTEM PRIVATE ${OPENCV_INCLUDE_DIR})
target_link_libraries(client_test PRIVATE loopclosure::client Eigen3::Eigen ${OPENCV_core})
