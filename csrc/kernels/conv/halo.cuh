// Filling and addressing the halo that plan/conv_direct.h describes.
#pragma once

#include "kernels/conv/conv.h"
#include "kernels/conv/wgmma.cuh"

namespace myops::kernels {

using plan::Box;
using plan::DirectTiling;
using plan::kOctet;

// The channels that a block works on.
struct Bundle {
  __device__ __forceinline__ Bundle(const DirectTiling& tiling, int slices, int slice_outputs) {
    const int number = blockIdx.x / slices;
    first_input = number * tiling.bundle_inputs;
    inputs = min(tiling.bundle_inputs, tiling.in_channels - first_input);
    first_output = number * tiling.bundle_outputs + (blockIdx.x - number * slices) * slice_outputs;
    end_output = min(min(first_output + slice_outputs, (number + 1) * tiling.bundle_outputs),
                     tiling.out_channels);
  }

  int first_input;
  int inputs;
  int first_output;
  int end_output;
};

// The first tap of an octet, and its first channel within the bundle.
struct Octet {
  __device__ __forceinline__ Octet(const DirectTiling& tiling, int number) {
    const int row = number / tiling.row_octets;
    const int in_row = number - row * tiling.row_octets;
    const int column = tiling.pairs ? 2 * in_row : in_row / tiling.pixel_octets;
    const int plane = row / tiling.window.filter.h;
    tap = {0, plane, row - plane * tiling.window.filter.h, column};
    channel = tiling.pairs ? 0 : (in_row - column * tiling.pixel_octets) * kOctet;
  }

  // Where it lies in the halo, from the first input of an output.
  __device__ __forceinline__ int offset(const DirectTiling& tiling) const {
    return tiling.halo.offset(tap * tiling.window.dilation) + 2 * channel;
  }

  struct WeightIndex {
    int64_t value;
    bool exists;  // or else the weight is a zero that pads the filter
  };

  // The weight that `output` multiplies the octet's k-th value by.
  __device__ __forceinline__ WeightIndex weight_index(const DirectTiling& tiling, const ConvTensor& weight,
                                                      const Bundle& bundle, int output, int k) const {
    const Box at = tap + Box{0, 0, 0, tiling.pairs ? k / 4 : 0};
    const int input = bundle.first_input + channel + (tiling.pairs ? k % 4 : k) -
                      tiling.by_group_outputs.divide(output) * tiling.group_inputs;
    return {output * weight.sample_stride + input * weight.channel_stride +
                position_in(tiling.window.filter, at) * weight.position_stride,
            contains(tiling.window.filter, at) && input >= 0 && input < tiling.group_inputs &&
                output < bundle.end_output};
  }

  Box tap;
  int channel;
};

// Copies `channels` channels of a box of `tensor`, whose extent is `size`, to shared memory, with
// zeros for whatever lies outside. Octet o of pixel p goes to `place(p's number, p, o)`.
template <class Place>
class BoxLoader {
 public:
  __device__ __forceinline__ BoxLoader(const ConvTensor& tensor, int first_channel, int channels, Box size,
                                       const plan::BoxIndexer<plan::SmallDivider>& pixels, Box origin, Place place)
      : data_(static_cast<const uint16_t*>(tensor.data) + first_channel * tensor.channel_stride),
        tensor_(tensor), channels_(channels), size_(size), pixels_(pixels), origin_(origin), place_(place) {}

  // For channels that are aligned chunks. Lanes run along a pixel, and the copies are asynchronous.
  __device__ __forceinline__ void stage(int octets, int thread, int threads) const {
    const int shift = 32 - __clz(min(octets, 8) - 1);
    const int count = pixels_.size.count();
#pragma unroll 2
    for (int number = thread >> shift; number < count; number += threads >> shift) {
      const Box at = pixels_(number);
      const uint16_t* const from = address(at);
      const bool inside = contains(size_, origin_ + at);
#pragma unroll 1
      for (int octet = thread & ((1 << shift) - 1); octet < octets; octet += 8) {
        char* const to = place_(number, at, octet);
        if (inside && octet * kOctet < channels_) {
          stage_chunk(to, from + octet * kOctet);
        } else {
          *reinterpret_cast<uint4*>(to) = {};
        }
      }
    }
  }

  // For any layout. Lanes run along the width, and each has `kBatch` pixels in flight.
  template <int kValues, int kBatch>
  __device__ __forceinline__ void gather(int octets, int thread, int threads) const {
    const int count = pixels_.size.count();
#pragma unroll 1
    for (int octet = 0; octet < octets; ++octet) {
#pragma unroll 1
      for (int first = thread; first < count; first += kBatch * threads) {
        struct alignas(2 * kValues) Values {
          uint16_t values[kValues];
        } loaded[kBatch];
        char* to[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int number = min(first + i * threads, count - 1);
          const Box at = pixels_(number);
          const uint16_t* from = address(at) + octet * kOctet * tensor_.channel_stride;
          const int present = contains(size_, origin_ + at) ? channels_ - octet * kOctet : 0;
          to[i] = place_(number, at, octet);
#pragma unroll
          for (int k = 0; k < kValues; ++k, from += tensor_.channel_stride) {
            loaded[i].values[k] = k < present ? *from : 0;
          }
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (first + i * threads < count) *reinterpret_cast<Values*>(to[i]) = loaded[i];
        }
      }
    }
  }

 private:
  __device__ __forceinline__ const uint16_t* address(Box in_box) const {
    const Box at = origin_ + in_box;
    return data_ + at.n * tensor_.sample_stride + position_in(size_, at) * tensor_.position_stride;
  }

  const uint16_t* data_;
  const ConvTensor& tensor_;
  int channels_;
  Box size_;
  const plan::BoxIndexer<plan::SmallDivider>& pixels_;
  Box origin_;
  Place place_;
};

// Starts filling the halo of the tile whose first output is `origin`.
template <int kBatch>
__device__ __forceinline__ void fill_halo(const DirectTiling& tiling, const ConvTensor& x, const Bundle& bundle,
                                          Box origin, char* halo, int thread, int threads) {
  const plan::BoxWindow& window = tiling.window;
  const BoxLoader loader(x, bundle.first_input, bundle.inputs, window.input, tiling.halo.pixels,
                         origin * window.stride - window.padding, [&](int, Box at, int octet) {
                           return halo + tiling.halo.offset(at) + octet * kChunkBytes;
                         });
  if (tiling.whole_chunks) {
    loader.stage(tiling.pixel_octets, thread, threads);
  } else if (tiling.pairs) {
    loader.template gather<kOctet / 2, kBatch * 3 / 2>(1, thread, threads);
  } else {
    loader.template gather<kOctet, kBatch>(tiling.pixel_octets, thread, threads);
  }
}

}  // namespace myops::kernels
