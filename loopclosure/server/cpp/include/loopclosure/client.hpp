// The C++17 client of `loopclosure serve`. Include opencv.hpp or eigen.hpp too, to pass their types.
#pragma once

#include <future>
#include <locale>
#include <sstream>

#include "exchange.hpp"
#include "inbox.hpp"

namespace loopclosure {

struct Options {
  // The server to start, as a child process. Each text is a flag of `loopclosure serve`; empty leaves it out.
  std::string program = "loopclosure";  // Looked for on PATH, unless it has a slash.
  std::string camera, map, vocabulary, config;
  std::vector<double> pinhole;  // Instead of `camera`: fx, fy, cx, cy, and any of OpenCV's distortion values.
  bool read_only = false;
  std::vector<std::string> flags;  // Any others.

  // Or the socket of a server that is running, or will be within `patience`.
  std::string socket;
  std::chrono::milliseconds patience{10'000};

  std::size_t capacity = 8;  // The most submitted keyframes that may await the server.
  // If set, these get what `poll` would return or throw: in order, and on a thread of the client's.
  std::function<void(const Result&)> on_result;
  std::function<void(const Error&)> on_error;
};

// Any thread may call any method, also from a callback. Requests are carried out in the order of the calls.
// `submit`, `poll`, `pending` and `dropped` return at once; the others wait for the server, and throw its `Error`.
class Client {
 public:
  // Returns when the detector is ready.
  explicit Client(const Options& options = {})
      : capacity_(checked_capacity(options.capacity)),
        inbox_(options.on_result, options.on_error),
        exchange_(connect(options), [this](const Error& error) {
          if (!closed_) inbox_.end(error);
        }) {}

  ~Client() {
    try {
      close();
    } catch (const Error& error) {
      if (error.type != "ConnectionError") detail::Inbox::complain("cannot close the map", error);
    }
    wait();  // A callback may be the one that is closing.
  }

  // Queue a copy of the keyframe for `add`, or on a read-only map for `localize`. False if the queue is full.
  bool submit(const Keyframe& keyframe) { return submit(keyframe, exchange_.read_only() ? "localize" : "add"); }

  // The same for a method of your choice: "add", "localize" or "query".
  bool submit(const Keyframe& keyframe, const std::string& method) {
    // A reset of the odometry outlives the keyframe that announced it.
    if (keyframe.odometry_reset) reset_unsent_ = true;
    if (!inbox_.reserve(capacity_)) {
      ++dropped_;
      step_unsent_ = true;
      return false;
    }
    const bool reset = reset_unsent_.exchange(false), gap = step_unsent_.exchange(false);
    try {
      Arguments arguments(keyframe);
      if (reset) arguments.set("odometry_reset", true);
      if (gap) arguments.erase("odometry_covariance");  // It is that of a shorter step than the server sees.
      exchange_.send(method, arguments, false, [this, id = keyframe.id](detail::Reply reply) {
        try {
          inbox_.deliver(as<Result>(result_of(std::move(reply))));
        } catch (Error& error) {
          error.id = id;
          inbox_.deliver(error);
        }
      });
    } catch (...) {
      if (reset) reset_unsent_ = true;
      step_unsent_ = true;
      inbox_.cancel();
      throw;
    }
    return true;
  }

  // The results that have come, in order. A keyframe that failed is thrown in its turn, and costs no other's result.
  std::vector<Result> poll() { return inbox_.poll(); }
  // Until every submitted keyframe is answered, and its callback has returned.
  void wait() { inbox_.wait(); }
  std::size_t pending() const { return inbox_.pending(); }
  std::size_t dropped() const { return dropped_; }

  Result add(const Keyframe& keyframe) { return as<Result>(call("add", keyframe)); }
  Result query(const Keyframe& keyframe) { return as<Result>(call("query", keyframe)); }
  Result localize(const Keyframe& keyframe) { return as<Result>(call("localize", keyframe)); }
  std::vector<Loop> flush() { return as<std::vector<Loop>>(call("flush")); }

  // Without a session, these mean the current one.
  using Session = std::optional<std::int64_t>;

  void remove(std::int64_t id, Session session = {}) {
    call("remove", Arguments().set("id", id).set("session", session));
  }

  Features features(std::int64_t id, Session session = {}, int camera = 0) {
    return as<Features>(call("features", Arguments().set("id", id).set("session", session).set("camera", camera)));
  }

  Features extract(const Array& image, const Array& mask = {}) {
    return as<Features>(call("extract", Arguments().set("image", image).set("mask", mask)));
  }

  // Keyframes that other threads submit meanwhile are not held up, here and in `backup`.
  Trajectory optimise() { return as<Trajectory>(call("optimise", {}, true)); }

  Trajectory trajectory(Session session = {}) {
    return as<Trajectory>(call("trajectory", Arguments().set("session", session)));
  }

  void set_poses(const std::vector<std::int64_t>& ids, const Poses& poses, Session session = {}) {
    call("set_poses", Arguments().set("ids", Array(ids)).set("poses", poses).set("session", session));
  }

  // With std::nullopt, the keyframes lose their name.
  void name_place(const std::optional<std::string>& name, const std::vector<std::int64_t>& ids, Session session = {}) {
    call("name_place", Arguments().set("name", name).set("ids", Array(ids)).set("session", session));
  }

  std::optional<MappedPlace> find_place(const std::string& name) {
    return as<std::optional<MappedPlace>>(call("find_place", Arguments().set("name", name)));
  }

  std::vector<ListedPlace> places() { return as<std::vector<ListedPlace>>(call("places")); }
  void backup(const std::string& path) { call("backup", Arguments().set("path", path), true); }
  Status status() { return as<Status>(call("status")); }

  // Finish what was submitted, close the map, and return the loops that were still held. `poll` keeps working.
  std::vector<Loop> close() {
    if (closed_.exchange(true)) return {};
    auto loops = as<std::vector<Loop>>(call("close"));
    exchange_.hang_up();
    wait();
    return loops;
  }

  // Any request of the protocol, and its result as it came.
  msgpack::object_handle call(const std::string& method, const Arguments& arguments = {}, bool background = false) {
    const auto promise = std::make_shared<std::promise<detail::Reply>>();
    auto reply = promise->get_future();
    exchange_.send(method, arguments, background, [promise](detail::Reply got) { promise->set_value(std::move(got)); });
    return result_of(reply.get());
  }

 private:
  static std::size_t checked_capacity(std::size_t capacity) {
    if (capacity == 0) throw Error("InputError", "capacity must be at least 1");
    return capacity;
  }

  static std::unique_ptr<detail::Connection> connect(const Options& options) {
    std::ostringstream pinhole;
    pinhole.imbue(std::locale::classic());
    pinhole.precision(17);
    for (std::size_t i = 0; i < options.pinhole.size(); ++i) pinhole << (i ? "," : "") << options.pinhole[i];
    std::vector<std::string> flags = options.flags;
    const auto add_flag = [&](const char* name, const std::string& value) {
      if (!value.empty()) flags.push_back(name + value);
    };
    add_flag("--camera=", options.camera);
    add_flag("--pinhole=", pinhole.str());
    add_flag("--map=", options.map);
    add_flag("--vocabulary=", options.vocabulary);
    add_flag("--config=", options.config);
    if (options.read_only) flags.push_back("--read-only");
    if (options.socket.empty()) {
      flags.insert(flags.begin(), {options.program, "serve"});
      return std::make_unique<detail::Connection>(std::move(flags));
    }
    if (!flags.empty()) throw Error("InputError", "with a socket, give " + flags[0] + " to `loopclosure serve` itself");
    return std::make_unique<detail::Connection>(options.socket, options.patience);
  }

  static msgpack::object_handle result_of(detail::Reply reply) {
    if (reply.error) throw *reply.error;
    return std::move(reply.result);
  }

  template <class T>
  static T as(const msgpack::object_handle& result) {
    try {
      return result->as<T>();
    } catch (const msgpack::type_error&) {
      throw Error("ProtocolError", "a result does not have the form that this client expects");
    }
  }

  const std::size_t capacity_;
  std::atomic<std::size_t> dropped_{0};
  std::atomic<bool> reset_unsent_{false}, step_unsent_{false}, closed_{false};
  detail::Inbox inbox_;
  detail::Exchange exchange_;
};

}  // namespace loopclosure
