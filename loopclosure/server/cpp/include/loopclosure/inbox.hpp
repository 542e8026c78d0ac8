// The outcomes of submitted keyframes, on their way to `poll` or to the callbacks.
#pragma once

#include <condition_variable>
#include <cstdio>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <variant>

#include "results.hpp"

namespace loopclosure::detail {

// Callbacks have a thread of their own, so that one may call the client and wait for the reply.
class Inbox {
 public:
  using Outcome = std::variant<Result, Error>;

  Inbox(std::function<void(const Result&)> on_result, std::function<void(const Error&)> on_error)
      : on_result_(std::move(on_result)), on_error_(std::move(on_error)) {
    if (on_result_ || on_error_) caller_ = std::thread([this] { call_back(); });
  }

  ~Inbox() {
    update([this] { stopping_ = true; });
    if (caller_.joinable()) caller_.join();
    for (const Outcome& outcome : for_poll_) {
      if (const auto* error = std::get_if<Error>(&outcome)) complain("an error was never polled", *error);
    }
  }

  static void complain(const char* context, const std::exception& error) {
    std::fprintf(stderr, "loopclosure: %s: %s\n", context, error.what());
  }

  // Count a keyframe as sent, unless `capacity` of them await the server.
  bool reserve(std::size_t capacity) {
    const std::lock_guard lock(mutex_);
    return awaited_ < capacity && ++awaited_;
  }

  void cancel() {
    update([this] { --awaited_; });
  }

  void deliver(Outcome outcome) {
    update([&] {
      --awaited_;
      put(std::move(outcome));
    });
  }

  // The server is gone. `poll` throws that from now on, and `on_error` hears of it once.
  void end(const Error& error) {
    update([&] {
      end_ = error;
      if (on_error_) put(error);
    });
  }

  std::size_t pending() const {
    const std::lock_guard lock(mutex_);
    return awaited_;
  }

  // The results up to the next error; or, if that comes first, it is thrown.
  std::vector<Result> poll() {
    const std::lock_guard lock(mutex_);
    std::vector<Result> results;
    for (; !for_poll_.empty() && std::holds_alternative<Result>(for_poll_.front()); for_poll_.pop_front()) {
      results.push_back(std::get<Result>(std::move(for_poll_.front())));
    }
    if (results.empty() && !for_poll_.empty()) {
      const Error error = std::get<Error>(for_poll_.front());
      for_poll_.pop_front();
      throw error;
    }
    if (results.empty() && end_ && !on_error_) throw *end_;
    return results;
  }

  void wait() {
    const bool in_callback = std::this_thread::get_id() == caller_.get_id();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return awaited_ == 0 && (in_callback || for_callbacks_.empty()); });
  }

 private:
  template <class Change>
  void update(Change change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  void put(Outcome outcome) {
    const bool called = std::holds_alternative<Result>(outcome) ? bool(on_result_) : bool(on_error_);
    (called ? for_callbacks_ : for_poll_).push_back(std::move(outcome));
  }

  void call_back() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return stopping_ || !for_callbacks_.empty(); });
      if (for_callbacks_.empty()) return;
      const Outcome outcome = std::move(for_callbacks_.front());
      lock.unlock();
      try {
        const auto* result = std::get_if<Result>(&outcome);
        result ? on_result_(*result) : on_error_(std::get<Error>(outcome));
      } catch (const std::exception& error) {
        complain("a callback failed", error);
      }
      lock.lock();
      for_callbacks_.pop_front();
      changed_.notify_all();
    }
  }

  const std::function<void(const Result&)> on_result_;
  const std::function<void(const Error&)> on_error_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Outcome> for_poll_, for_callbacks_;
  std::size_t awaited_ = 0;
  std::optional<Error> end_;
  bool stopping_ = false;
  std::thread caller_;
};

}  // namespace loopclosure::detail
