// Times the calls of benchmarks/interfaces.py without Python, and prints a line for each family.
// Usage: time_calls DEVICE CALLS BATCH CHANNELS SIDE
#include <ATen/ATen.h>
#include <myops/myops.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <iostream>
#include <string>

int main(int count, char** arguments) try {
  TORCH_CHECK(count == 6, "usage: time_calls DEVICE CALLS BATCH CHANNELS SIDE");
  const at::TensorOptions options = at::device(at::Device(arguments[1])).dtype(at::kBFloat16);
  const int calls = std::stoi(arguments[2]);
  const int64_t channels = std::stoll(arguments[4]);
  const int64_t side = std::stoll(arguments[5]);
  const auto random = [&](at::IntArrayRef shape) {
    return at::randn(shape, options).contiguous(at::MemoryFormat::ChannelsLast);
  };
  const at::Tensor x = random({std::stoll(arguments[3]), channels, side, side});
  const at::Tensor dense = random({channels, channels, 3, 3});
  const at::Tensor depthwise = random({channels, 1, 3, 3});
  const at::Tensor scale = random({1, channels, 1, 1});
  const at::Tensor bias = at::randn({channels}, options);
  const std::pair<const char*, std::function<at::Tensor()>> families[] = {
      {"rearrange", [&] { return myops::rearrange(x, "b c h w -> b c w h"); }},
      {"global_pool", [&] { return myops::global_avg_pool(x); }},
      {"window_pool", [&] { return myops::max_pool(x, 3, 2, 1); }},
      {"interpolate", [&] { return myops::interpolate(x, {}, {2.0}, "bilinear"); }},
      {"math", [&] { return myops::multiply(x, scale); }},
      {"depthwise_conv", [&] { return myops::conv(x, depthwise, bias, 1, 1, 1, channels); }},
      {"dense_conv", [&] { return myops::conv(x, dense, bias, 1, 1); }}};

  for (const auto& [family, call] : families) {
    std::array<double, 5> times{};
    for (double& time : times) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < calls; ++i) call();
      bias.cpu();  // waits for the device
      time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
                 .count();
    }
    std::ranges::sort(times);
    std::cout << family << ' ' << times[times.size() / 2] / calls << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
