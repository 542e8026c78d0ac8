// Times the C++ client for server.py: server PROGRAM FRAMES, where FRAMES holds grey 640x480 images, one after another.
// For each byte on standard input it sends the next ten, and prints the seconds of `submit`, of the whole client and
// on the clock.
#include <ctime>
#include <fstream>
#include <iostream>
#include <loopclosure/client.hpp>

double seconds(clockid_t clock) {
  timespec now;
  clock_gettime(clock, &now);
  return double(now.tv_sec) + double(now.tv_nsec) / 1e9;
}

int main(int, char** words) {
  loopclosure::Options options;
  options.program = words[1];
  loopclosure::Client client(options);
  std::ifstream frames(words[2]);
  std::vector<std::uint8_t> pixels(640 * 480);
  std::cout << "ready" << std::endl;
  while (std::cin.get() != EOF) {
    double submit = 0, whole = 0, clock = 0;
    for (int i = 0; i < 10 && frames.read(reinterpret_cast<char*>(pixels.data()), 640 * 480); ++i) {
      clock -= seconds(CLOCK_MONOTONIC);
      whole -= seconds(CLOCK_PROCESS_CPUTIME_ID);
      submit -= seconds(CLOCK_THREAD_CPUTIME_ID);
      loopclosure::Keyframe keyframe;
      keyframe.image = loopclosure::Array::view(pixels.data(), {480, 640});
      client.submit(keyframe);
      submit += seconds(CLOCK_THREAD_CPUTIME_ID);
      client.wait();
      client.poll();
      whole += seconds(CLOCK_PROCESS_CPUTIME_ID);
      clock += seconds(CLOCK_MONOTONIC);
    }
    std::cout << submit << ' ' << whole << ' ' << clock << std::endl;
  }
}
