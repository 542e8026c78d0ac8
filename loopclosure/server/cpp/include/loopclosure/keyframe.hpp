// What a frontend gives: the arguments of the Python API's `add`, `query` and `localize`. Set what you have.
#pragma once

#include <functional>
#include <map>

#include "array.hpp"

namespace loopclosure {

struct Features {
  Array points;                     // (n, 2) pixels.
  Array descriptors;                // (n, length): uint8 if binary, else float.
  std::array<int, 2> image_size{};  // Width, height.
  Array angles;                     // (n) degrees; optional.
  Array scales;                     // (n) image pixels to a pixel of the pyramid level; optional.

  MSGPACK_DEFINE_MAP(points, descriptors, image_size, angles, scales)
};

// What one camera saw: an image, your own features, or both.
struct View {
  Array image;  // uint8: (height, width) grey, or (height, width, 3) BGR.
  std::optional<Features> features;
  Array depth;      // (height, width): float metres, or uint16 millimetres.
  Array points3d;   // (n, 3) in the optical frame, a row for each of `features`; NaN is unknown.
  Array landmarks;  // (n, 5): u, v, x, y, z of points that need not be features.
  Array mask;       // (height, width), zero where features are unwanted.
};

// The first camera's view, and what else is known of the moment.
struct Keyframe : View {
  std::optional<std::int64_t> id, stamp_ns;
  Array right;  // The second image of a stereo pair, or else:
  std::optional<Features> right_features;
  std::vector<View> other_cameras;  // The rest of a rig, in its order.
  std::optional<Pose> odometry;
  std::optional<Matrix6> odometry_covariance;  // Of the step since the previous keyframe.
  bool odometry_reset = false;
  std::vector<std::int64_t> covisible;   // Ids that share this view, and so are no loop.
  std::vector<std::int64_t> candidates;  // Ids to verify as well.
  std::vector<std::pair<std::int64_t, std::int64_t>> earlier_candidates;  // More of them, as (session, id).
  Array descriptor;                      // Your own global descriptor.
  std::optional<std::array<double, 3>> near;  // For `query` and `localize`: search only round this position,
  std::optional<double> radius;               // this far.
};

namespace detail {

// A message, whose length is filled in last.
struct Buffer {
  std::vector<char> bytes;

  void write(const char* data, std::size_t size) { bytes.insert(bytes.end(), data, data + size); }
};

using Packer = msgpack::packer<Buffer>;

}  // namespace detail

// A request's named arguments. A value is anything that msgpack can pack.
class Arguments {
 public:
  template <class T>
  Arguments& set(const std::string& name, T value) {
    values_[name] = [kept = std::move(value)](detail::Packer& packer) { packer.pack(kept); };
    return *this;
  }

  Arguments() = default;

  // Only what is set is sent, so that the server can name an argument that the method does not take.
  Arguments(const Keyframe& keyframe) {
    std::vector<View> views{keyframe};
    views.insert(views.end(), keyframe.other_cameras.begin(), keyframe.other_cameras.end());
    values_["frame"] = [views](detail::Packer& packer) {
      if (views.size() > 1) packer.pack_array(static_cast<std::uint32_t>(views.size()));
      for (const View& view : views) view.features ? packer.pack(view.features) : packer.pack(view.image);
    };
    if (keyframe.features) set_if("image", keyframe.image);
    set_for_each_camera("depth", views, &View::depth);
    set_for_each_camera("points3d", views, &View::points3d);
    set_for_each_camera("landmarks", views, &View::landmarks);
    set_for_each_camera("mask", views, &View::mask);
    if (keyframe.right && keyframe.right_features) throw Error("InputError", "set right or right_features, not both");
    set_if("right", keyframe.right);
    set_if("right", keyframe.right_features);
    set_if("id", keyframe.id);
    set_if("stamp_ns", keyframe.stamp_ns);
    set_if("odometry", keyframe.odometry);
    set_if("odometry_covariance", keyframe.odometry_covariance);
    set_if("odometry_reset", keyframe.odometry_reset);
    if (!keyframe.covisible.empty()) set("covisible", Array(keyframe.covisible));
    if (const std::size_t count = keyframe.candidates.size() + keyframe.earlier_candidates.size()) {
      values_["candidates"] = [count, own = keyframe.candidates, earlier = keyframe.earlier_candidates](auto& packer) {
        packer.pack_array(static_cast<std::uint32_t>(count));
        for (const auto& id : own) packer.pack(id);
        for (const auto& name : earlier) packer.pack(name);
      };
    }
    set_if("descriptor", keyframe.descriptor);
    set_if("near", keyframe.near);
    set_if("radius", keyframe.radius);
  }

  void erase(const std::string& name) { values_.erase(name); }

  void msgpack_pack(detail::Packer& packer) const {
    packer.pack_map(static_cast<std::uint32_t>(values_.size()));
    for (const auto& [name, pack] : values_) pack(packer.pack(name));
  }

 private:
  template <class T>
  void set_if(const char* name, const T& value) {
    if (value) set(name, value);
  }

  void set_for_each_camera(const char* name, const std::vector<View>& views, Array View::*field) {
    std::vector<Array> arrays;
    bool any = false;
    for (const View& view : views) any |= static_cast<bool>(arrays.emplace_back(view.*field));
    if (any) views.size() > 1 ? set(name, arrays) : set(name, arrays[0]);
  }

  std::map<std::string, std::function<void(detail::Packer&)>> values_;
};

}  // namespace loopclosure
