// Arrays of numbers, which travel as raw bytes: of any shape to the server, and of a known shape back.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <msgpack.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays are sent as they lie in memory");

namespace loopclosure {

// `type` is the server's, such as InputError or MapError; or ConnectionError, once the server is gone.
// `id` is that of the submitted keyframe that failed, if it had one.
struct Error : std::runtime_error {
  Error(std::string kind, const std::string& message) : std::runtime_error(message), type(std::move(kind)) {}

  std::string type;
  std::optional<std::int64_t> id;
};

// Specialise this with a static `convert`, and a `From` can be assigned wherever a `To` is wanted.
template <class To, class From, class = void>
struct Adapter {};

template <class T>
const char* dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "an array holds plain numbers");
  constexpr const char* names[2][4] = {{"uint8", "uint16", "uint32", "uint64"}, {"int8", "int16", "int32", "int64"}};
  if constexpr (std::is_same_v<T, bool>) return "bool";
  if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? "float32" : "float64";
  return names[std::is_signed_v<T>][sizeof(T) == 8 ? 3 : sizeof(T) / 2];
}

// Row-major numbers. Copies of an Array share them. One that was never set is sent as "not given".
class Array {
 public:
  using Shape = std::vector<std::size_t>;

  Array() = default;

  template <class From, class = decltype(Adapter<Array, From>::convert(std::declval<const From&>()))>
  Array(const From& other) : Array(Adapter<Array, From>::convert(other)) {}

  // Keeps the values. Without a shape, they are one vector.
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Array(std::vector<T> values, Shape shape = {}) {
    const auto kept = std::make_shared<const std::vector<T>>(std::move(values));
    *this = view(kept->data(), shape.empty() ? Shape{kept->size()} : std::move(shape), 0, kept);
    if (bytes() != kept->size() * sizeof(T)) throw Error("InputError", "an array's shape does not fit its values");
  }

  // Copies nothing: unless `owner` keeps it, the memory must last until the call that sends it returns.
  // `step` is the bytes from one row to the next, if there are gaps between them.
  template <class T>
  static Array view(const T* data, Shape shape, std::size_t step = 0, std::shared_ptr<const void> owner = {}) {
    if (shape.empty()) throw Error("InputError", "an array needs a shape");
    Array array;
    array.dtype_ = dtype_of<T>();
    array.row_bytes_ = sizeof(T);
    for (std::size_t axis = 1; axis < shape.size(); ++axis) array.row_bytes_ *= shape[axis];
    array.step_ = step ? step : array.row_bytes_;
    if (array.step_ < array.row_bytes_) throw Error("InputError", "an array's step is shorter than its rows");
    array.shape_ = std::move(shape);
    array.data_ = reinterpret_cast<const char*>(data);
    array.owner_ = std::move(owner);
    return array;
  }

  explicit operator bool() const { return !shape_.empty(); }
  const std::string& dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::size_t bytes() const { return *this ? shape_[0] * row_bytes_ : 0; }

  // A copy of all values, converted to T.
  template <class T>
  std::vector<T> values() const {
    std::vector<T> all;
    with_type(dtype_, [&](auto value) {
      all.reserve(bytes() / sizeof value);
      for (std::size_t row = 0; row < shape_[0]; ++row) {
        for (std::size_t offset = 0; offset < row_bytes_; offset += sizeof value) {
          std::memcpy(&value, data_ + row * step_ + offset, sizeof value);
          all.push_back(static_cast<T>(value));
        }
      }
    });
    return all;
  }

  template <class Packer>
  void msgpack_pack(Packer& packer) const {
    if (!*this) {
      packer.pack_nil();
      return;
    }
    if (bytes() > UINT32_MAX) throw Error("ProtocolError", "an array is over the size limit of a message");
    packer.pack_map(3).pack("dtype").pack(dtype_).pack("shape").pack(shape_).pack("data");
    packer.pack_bin(static_cast<std::uint32_t>(bytes()));
    const std::size_t runs = bytes() == 0 ? 0 : step_ == row_bytes_ ? 1 : shape_[0];
    for (std::size_t run = 0; run < runs; ++run) {
      packer.pack_bin_body(data_ + run * step_, static_cast<std::uint32_t>(bytes() / runs));
    }
  }

  void msgpack_unpack(const msgpack::object& object) {
    *this = Array();
    if (object.is_nil()) return;
    std::string dtype;
    Shape shape;
    msgpack::type::raw_ref data;
    msgpack::type::make_define_map("dtype", dtype, "shape", shape, "data", data).msgpack_unpack(object);
    with_type(dtype, [&](auto value) {
      std::vector<decltype(value)> all(data.size / sizeof value);
      if (!all.empty()) std::memcpy(all.data(), data.ptr, all.size() * sizeof value);
      *this = Array(std::move(all), std::move(shape));
    });
    if (!*this) throw msgpack::type_error();
  }

 private:
  template <class Visitor>
  static void with_type(const std::string& dtype, Visitor visit) {
    const auto each = [&](auto... values) { ((dtype == dtype_of<decltype(values)>() ? visit(values) : void()), ...); };
    each(std::uint8_t(), std::uint16_t(), std::uint32_t(), std::uint64_t(), std::int8_t(), std::int16_t(),
         std::int32_t(), std::int64_t(), float(), double());
  }

  std::string dtype_;
  Shape shape_;
  const char* data_ = nullptr;
  std::size_t row_bytes_ = 0, step_ = 0;
  std::shared_ptr<const void> owner_;
};

// Doubles in row-major order.
template <std::size_t Rows, std::size_t Columns>
struct Matrix : std::array<double, Rows * Columns> {
  Matrix() : std::array<double, Rows * Columns>{} {}

  template <class From, class = decltype(Adapter<Matrix, From>::convert(std::declval<const From&>()))>
  Matrix(const From& other) : Matrix(Adapter<Matrix, From>::convert(other)) {}

  static Matrix identity() {
    Matrix matrix;
    for (std::size_t i = 0; i < Rows && i < Columns; ++i) matrix(i, i) = 1;
    return matrix;
  }

  double& operator()(std::size_t row, std::size_t column) { return (*this)[row * Columns + column]; }
  double operator()(std::size_t row, std::size_t column) const { return (*this)[row * Columns + column]; }

  template <class Packer>
  void msgpack_pack(Packer& packer) const {
    Array::view(this->data(), {Rows, Columns}).msgpack_pack(packer);
  }

  void msgpack_unpack(const msgpack::object& object) {
    const auto values = object.as<Array>().values<double>();
    if (values.size() != this->size()) throw msgpack::type_error();
    std::memcpy(this->data(), values.data(), sizeof(double) * values.size());
  }
};

using Pose = Matrix<4, 4>;
using Matrix6 = Matrix<6, 6>;  // In the order tx, ty, tz, rx, ry, rz.

// A vector that travels as one array. `Row` is a std::array or a Matrix, of the shape `Sides`.
template <class Row, std::size_t... Sides>
struct Table : std::vector<Row> {
  using std::vector<Row>::vector;
  using Number = typename Row::value_type;
  static constexpr std::size_t row_length = (Sides * ...);

  template <class Packer>
  void msgpack_pack(Packer& packer) const {
    const Number* first = this->empty() ? nullptr : this->front().data();
    Array::view(first, {this->size(), Sides...}, sizeof(Row)).msgpack_pack(packer);
  }

  void msgpack_unpack(const msgpack::object& object) {
    const auto values = object.as<Array>().values<Number>();
    if (values.size() % row_length) throw msgpack::type_error();
    this->resize(values.size() / row_length);
    for (std::size_t i = 0; i < values.size(); ++i) (*this)[i / row_length][i % row_length] = values[i];
  }
};

struct Numbers : std::vector<double> {
  template <class Packer>
  void msgpack_pack(Packer& packer) const {
    Array::view(data(), {size()}).msgpack_pack(packer);
  }

  void msgpack_unpack(const msgpack::object& object) { vector::operator=(object.as<Array>().values<double>()); }
};

using Poses = Table<Pose, 4, 4>;
using Pixels = Table<std::array<float, 2>, 2>;
using IndexPairs = Table<std::array<std::int32_t, 2>, 2>;

}  // namespace loopclosure
