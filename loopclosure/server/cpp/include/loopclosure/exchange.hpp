// Requests and their replies. One thread writes and another reads, so whoever makes a request never waits.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "connection.hpp"
#include "keyframe.hpp"

namespace loopclosure::detail {

// The value under `key` in a map, or nil.
inline msgpack::object field(const msgpack::object& map, const char* key) {
  msgpack::object value;
  msgpack::type::make_define_map(key, value).msgpack_unpack(map);
  return value;
}

inline std::optional<Error> error_in(const msgpack::object& message) {
  const msgpack::object error = field(message, "error");
  if (error.is_nil()) return std::nullopt;
  return Error(field(error, "type").as<std::string>(), field(error, "message").as<std::string>());
}

struct Reply {
  msgpack::object_handle result;
  std::optional<Error> error;
};

class Exchange {
 public:
  static constexpr int protocol = 1;
  using Handler = std::function<void(Reply)>;

  // Waits for the greeting. `on_end` is called once, on the reading thread, when the stream has ended.
  Exchange(std::unique_ptr<Connection> connection, std::function<void(const Error&)> on_end)
      : connection_(std::move(connection)), on_end_(std::move(on_end)) {
    read_greeting();
    writer_ = std::thread([this] { write_requests(); });
    reader_ = std::thread([this] { read_replies(); });
  }

  ~Exchange() {
    hang_up();
    reader_.join();
    writer_.join();
  }

  bool read_only() const { return read_only_; }
  void hang_up() { connection_->hang_up(); }

  // Copies the arguments. Unless this throws, `handler` is called once, on the reading thread.
  void send(const std::string& method, const Arguments& arguments, bool background, Handler handler) {
    const std::uint64_t number = ++requests_;
    Buffer buffer = spare_buffer();
    std::uint32_t length = 0;
    buffer.bytes.resize(sizeof length);
    Packer packer(buffer);
    packer.pack_map(4).pack("request").pack(number).pack("method").pack(method).pack("background").pack(background);
    arguments.msgpack_pack(packer.pack("arguments"));
    const std::size_t size = buffer.bytes.size() - sizeof length;
    if (size > max_message_bytes_) {
      throw Error("ProtocolError", "a message of " + std::to_string(size) + " bytes is over the limit of " +
                                       std::to_string(max_message_bytes_));
    }
    length = static_cast<std::uint32_t>(size);
    std::memcpy(buffer.bytes.data(), &length, sizeof length);
    {
      const std::lock_guard lock(mutex_);
      if (end_) throw *end_;
      waiting_.push_back({number, background, std::move(handler)});
      outbox_.push_back(std::move(buffer));
    }
    changed_.notify_one();
  }

 private:
  struct Waiting {
    std::uint64_t number;
    bool background;
    Handler handler;
  };

  void read_greeting() {
    std::optional<Error> refusal;
    try {
      if (const auto greeting = connection_->receive(1 << 20)) {
        const int theirs = field(**greeting, "protocol").as<int>();
        refusal = error_in(**greeting);
        if (theirs != protocol) {
          refusal.emplace("ProtocolError", "the server speaks protocol " + std::to_string(theirs) + ", and not " +
                                               std::to_string(protocol) + ": build with the server's own headers");
        } else if (!refusal) {
          max_message_bytes_ = field(**greeting, "max_message_bytes").as<std::uint32_t>();
          read_only_ = field(**greeting, "read_only").as<bool>();
        }
      } else {
        refusal.emplace("ConnectionError", "the server ended before its greeting" + connection_->wait_for_exit());
      }
    } catch (const std::exception& error) {
      refusal.emplace("ProtocolError", std::string("the greeting is not that of `loopclosure serve`: ") + error.what());
    }
    if (refusal) throw *refusal;
  }

  // Fresh memory would cost a page fault for every 4 kB of each image.
  Buffer spare_buffer() {
    const std::lock_guard lock(mutex_);
    if (spares_.empty()) return {};
    Buffer buffer = std::move(spares_.back());
    spares_.pop_back();
    return buffer;
  }

  void write_requests() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return end_ || !outbox_.empty(); });
      if (end_) return;
      Buffer buffer = std::move(outbox_.front());
      outbox_.pop_front();
      lock.unlock();
      if (!connection_->send(buffer.bytes)) return connection_->hang_up();
      lock.lock();
      spares_.push_back(std::move(buffer));
    }
  }

  void read_replies() {
    Error end("ConnectionError", "");
    try {
      while (auto message = connection_->receive()) hand_over(std::move(*message));
      connection_->hang_up();
      end = Error("ConnectionError", "the server has ended" + connection_->wait_for_exit());
    } catch (const std::exception& error) {
      connection_->hang_up();
      end = Error("ConnectionError", std::string("the server's reply cannot be read: ") + error.what());
    }
    std::deque<Waiting> unanswered;
    {
      const std::lock_guard lock(mutex_);
      end_ = end;
      unanswered.swap(waiting_);
    }
    changed_.notify_one();
    for (Waiting& request : unanswered) request.handler({{}, end});
    on_end_(end);
  }

  void hand_over(msgpack::object_handle message) {
    const auto number = field(*message, "request").as<std::optional<std::uint64_t>>();
    const auto error = error_in(*message);
    const msgpack::object result = field(*message, "result");
    std::unique_lock lock(mutex_);
    // A request that the server could not read at all is answered in its turn, without its number.
    auto request = waiting_.begin();
    while (request != waiting_.end() && (number ? request->number != *number : request->background)) ++request;
    if (request == waiting_.end()) throw std::out_of_range(error ? error->what() : "it answers no request");
    const Handler handler = std::move(request->handler);
    waiting_.erase(request);
    lock.unlock();
    handler({{result, std::move(message.zone())}, error});
  }

  const std::unique_ptr<Connection> connection_;
  const std::function<void(const Error&)> on_end_;
  std::size_t max_message_bytes_ = 0;
  bool read_only_ = false;
  std::atomic<std::uint64_t> requests_{0};

  std::mutex mutex_;  // Never held across a system call or a handler.
  std::condition_variable changed_;
  std::deque<Buffer> outbox_;
  std::vector<Buffer> spares_;
  std::deque<Waiting> waiting_;
  std::optional<Error> end_;

  std::thread writer_, reader_;
};

}  // namespace loopclosure::detail
