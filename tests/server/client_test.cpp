// Drives the C++ client for test_cpp.py: client_test SCENARIO PROGRAM, in a folder that the test has prepared.
#include <fstream>
#include <iostream>
#include <loopclosure/client.hpp>
#include <loopclosure/eigen.hpp>
#include <loopclosure/opencv.hpp>

using namespace loopclosure;

#define CHECK(condition) \
  if (!(condition)) throw std::logic_error("line " + std::to_string(__LINE__) + ": " #condition)

template <class Action>
Error error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  throw std::logic_error("nothing was thrown");
}

bool says(const Error& error, const char* text) { return std::string(error.what()).find(text) != std::string::npos; }

template <class T>
cv::Mat read_raw(const std::string& name, int rows, int columns) {
  cv::Mat_<T> values(rows, columns);
  CHECK(std::ifstream(name).read(values.template ptr<char>(), values.total() * sizeof(T)));
  return values;
}

// Writes each result as the client has understood it, to be compared with what the server sent.
template <class T>
T echoed(T result) {
  std::ofstream file("understood", std::ios::app);
  msgpack::pack(file, result);
  return result;
}

void every_method(Options options) {
  options.pinhole = {400, 400, 319.5, 239.5};
  options.map = "a map.db";
  options.flags = {"--scenes"};
  Client client(options);
  Keyframe last;
  for (int id = 0; std::ifstream("image" + std::to_string(id)); ++id) {
    last = Keyframe();
    last.id = id;
    last.stamp_ns = 1'700'000'000'123'456'789 + id * 200'000'000LL;
    last.image = read_raw<std::uint8_t>("image" + std::to_string(id), 480, 640);
    last.depth = read_raw<float>("depth" + std::to_string(id), 480, 640);
    last.odometry = read_raw<double>("pose" + std::to_string(id), 4, 4);
    echoed(client.add(last));
  }
  echoed(client.flush());
  client.name_place("dock", {1, 2, 3});
  client.remove(9, 0);
  CHECK(echoed(client.find_place("dock"))->name == "dock");
  CHECK(!echoed(client.find_place("moon")));
  echoed(client.places());
  last.features = echoed(client.extract(last.image));
  echoed(client.query(last));
  echoed(client.localize(last));
  echoed(client.features(2));
  const Trajectory trajectory = echoed(client.optimise());
  client.set_poses(trajectory.ids, trajectory.poses);
  CHECK(echoed(client.trajectory(0)).ids == trajectory.ids);
  client.backup("backup.db");
  echoed(client.status());
  CHECK(error_of([&] { client.remove(9); }).type == "InputError");
  echoed(client.close());
  CHECK(error_of([&] { client.status(); }).type == "ConnectionError");
}

// The test reads these off the wire. The stand-in server checks none of them.
void every_argument(Options options) {
  Client client(options);
  cv::Mat_<std::uint8_t> wide(3, 5);
  for (int i = 0; i < 15; ++i) wide(i) = std::uint8_t(i);
  Keyframe keyframe;
  keyframe.id = -5;
  keyframe.stamp_ns = INT64_MAX;
  keyframe.image = wide.colRange(1, 3);
  keyframe.features = features_of({{1, 2, 62, 90}}, cv::Mat::ones(1, 32, CV_8U), {2, 3});
  keyframe.right = cv::Mat(1, 2, CV_8UC3, cv::Scalar(1, 2, 3));
  keyframe.depth = cv::Mat(1, 1, CV_16U, 1500);
  keyframe.points3d = std::vector<cv::Point3f>{{1, 2, 3}};
  Eigen::Matrix<double, Eigen::Dynamic, 5> landmarks(2, 5);
  landmarks << 0, 1, 2, 3, 4, 5, 6, 7, 8, 9;
  keyframe.landmarks = landmarks;
  const bool mask[] = {true, false};
  keyframe.mask = Array::view(mask, {1, 2});
  keyframe.odometry = Eigen::Isometry3f(Eigen::Translation3f(1, 2, 3));
  keyframe.odometry_covariance = 2 * Eigen::Matrix<double, 6, 6>::Identity();
  keyframe.odometry_reset = true;
  keyframe.covisible = {1, 2};
  keyframe.candidates = {3};
  keyframe.earlier_candidates = {{0, 4}};
  keyframe.descriptor = Eigen::Vector3f(1, 0, 0);
  keyframe.near = {1, 2, 3};
  keyframe.radius = 4;
  client.query(keyframe);
  CHECK(to_eigen(*keyframe.odometry)(1, 3) == 2 && to_matx(*keyframe.odometry)(1, 3) == 2);

  Keyframe rig;
  rig.image = wide;
  rig.other_cameras.emplace_back().features = features_of({}, {}, {5, 3});
  rig.other_cameras[0].depth = keyframe.depth;
  client.add(rig);
  CHECK(says(error_of([&] { rig.odometry = cv::Mat::eye(3, 3, CV_32F); }), "4x4"));
  CHECK(says(error_of([] { Array(std::vector<float>(5), {2, 2}); }), "shape"));
}

Keyframe numbered(std::int64_t id) {
  Keyframe keyframe;
  keyframe.id = id;
  keyframe.image = cv::Mat(480, 640, CV_8U, cv::Scalar(double(id % 256)));
  keyframe.odometry = Pose::identity();
  keyframe.odometry_covariance = Matrix6::identity();
  return keyframe;
}

// The stand-in server reads nothing from this keyframe on until the file "go" exists; it refuses or dies of these.
constexpr int stalling = 1000, refused = 1001, fatal = 1002;

void full_queue(Options options) {
  options.capacity = 4;
  Client client(options);
  CHECK(client.submit(numbered(stalling)));
  cv::Mat reused(2000, 2000, CV_8U);  // Far more than a socket holds.
  for (int id = 1; id < 7; ++id) {
    Keyframe keyframe = numbered(id);
    keyframe.image = reused.setTo(id);
    keyframe.odometry_reset = id == 5;
    CHECK(client.submit(keyframe) == (id < 4));
  }
  CHECK(client.dropped() == 3 && client.pending() == 4 && client.poll().empty());
  std::ofstream("go").put('\n');
  client.wait();
  for (int id : {7, refused, 8}) CHECK(client.submit(numbered(id)));
  Keyframe huge;
  huge.image = huge.depth = huge.mask = huge.right = reused;
  CHECK(says(error_of([&] { client.submit(huge); }), "over the limit"));
  client.close();
  CHECK(client.poll().size() == 5);
  CHECK(error_of([&] { client.poll(); }).id == refused);
  CHECK(client.poll().at(0).id == 8 && client.poll().empty());
}

void many_threads(Options options) {
  std::optional<Client> client;
  std::vector<std::int64_t> results;
  int errors = 0;
  options.on_result = [&](const Result& result) {
    results.push_back(*result.id);
    client->status();
    client->wait();
  };
  options.on_error = [&](const Error&) { ++errors; };
  client.emplace(options);
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 3; ++thread) {
    threads.emplace_back([&, thread] {
      for (int id = thread; id < 90; id += 3) {
        while (!client->submit(numbered(id))) client->optimise();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  client->wait();
  client->submit(numbered(refused));
  client->close();
  CHECK(results.size() == 90 && errors == 1 && client->poll().empty());
}

void dying_server(Options options) {
  {
    Client client(options);
    client.submit(numbered(1));
    client.submit(numbered(fatal));
    CHECK(says(error_of([&] { client.add(numbered(2)); }), "killed by signal 9"));
    client.wait();
    CHECK(client.poll().size() == 1 && error_of([&] { client.poll(); }).id == fatal);
    CHECK(error_of([&] { client.submit(numbered(3)); }).type == "ConnectionError" && client.pending() == 0);
  }
  std::promise<Error> heard;
  options.on_error = [&](const Error& error) { heard.set_value(error); };
  Client client(options);
  error_of([&] { client.add(numbered(fatal)); });
  CHECK(heard.get_future().get().type == "ConnectionError");
}

void failed_starts(Options options) {
  const auto failure = [&](const char* program) {
    options.program = program;
    return error_of([&] { Client client(options); });
  };
  CHECK(says(failure("./not-there"), "cannot start ./not-there"));
  CHECK(says(failure("./exits"), "exit code 3"));
  CHECK(says(failure("./chatters"), "greeting"));
  CHECK(says(failure("./newer"), "speaks protocol 2"));
  CHECK(failure("./refuses").type == "MapError");
  options.socket = "nobody";
  options.patience = std::chrono::milliseconds(50);
  CHECK(says(failure(""), "cannot connect to nobody"));
  options.map = "map.db";
  CHECK(says(failure(""), "give --map"));
}

void dying_client(Options options) {
  options.socket = "socket";
  options.patience = std::chrono::minutes(5);
  Client client(options);
  client.add(numbered(1));
  ::raise(SIGKILL);
}

int main(int, char** words) {
  const std::map<std::string, void (*)(Options)> scenarios = {
      {"every_method", every_method}, {"every_argument", every_argument}, {"full_queue", full_queue},
      {"many_threads", many_threads}, {"dying_server", dying_server},     {"failed_starts", failed_starts},
      {"dying_client", dying_client}};
  cv::setNumThreads(0);
  Options options;
  options.program = words[2];
  try {
    scenarios.at(words[1])(options);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
