// What the server returns. Every name and meaning is the Python API's; an empty optional is its None.
#pragma once

#include <map>

#include "array.hpp"

namespace loopclosure {

struct Check {
  std::string stage;
  double value = 0;
  std::optional<double> threshold;

  MSGPACK_DEFINE_MAP(stage, value, threshold)
};

// A stored keyframe that was compared with the query.
struct Candidate {
  std::int64_t match_id = 0, match_session = 0;
  std::optional<std::int64_t> match_stamp_ns;
  double similarity = 0, score = 0;
  std::optional<double> probability;
  std::int64_t inliers = 0;
  std::string reason;
  std::vector<Check> checks;

  MSGPACK_DEFINE_MAP(match_id, match_session, match_stamp_ns, similarity, score, probability, inliers, reason, checks)
};

// Two keyframes that see the same place. `pose` is the query camera in the match camera's optical frame.
struct Loop {
  std::int64_t query_id = 0, match_id = 0, match_session = 0;
  std::optional<std::int64_t> query_stamp_ns, match_stamp_ns;
  int query_camera = 0, match_camera = 0;
  double score = 0;
  std::optional<double> probability;
  std::string confirmed_by;
  IndexPairs inliers;  // Into the query's and the match's features.
  Pixels query_points, match_points;
  std::optional<std::string> pose_kind;  // "metric", "similarity", "direction" or "rotation".
  std::optional<Pose> pose, body_pose;
  std::optional<double> scale;
  std::optional<Matrix6> information, body_information;
  std::vector<Check> checks;  // Those that the pose failed.

  MSGPACK_DEFINE_MAP(query_id, match_id, match_session, query_stamp_ns, match_stamp_ns, query_camera, match_camera,
                     score, probability, confirmed_by, inliers, query_points, match_points, pose_kind, pose, body_pose,
                     scale, information, body_information, checks)
};

struct Place {
  std::optional<std::int64_t> id;
  std::string label;
  double probability = 0;
  std::optional<std::string> name;

  MSGPACK_DEFINE_MAP(id, label, probability, name)
};

struct ListedPlace : Place {
  std::vector<std::pair<std::int64_t, std::int64_t>> keyframes;  // (session, id)

  MSGPACK_DEFINE_MAP(id, label, probability, name, keyframes)
};

// `body_pose` is a goal to drive to. The rows of `extent` are the lowest and the highest corner of a box.
struct MappedPlace : ListedPlace {
  std::optional<Pose> pose, body_pose;
  std::optional<std::int64_t> origin;
  std::optional<Matrix<2, 3>> extent;

  MSGPACK_DEFINE_MAP(id, label, probability, name, keyframes, pose, body_pose, origin, extent)
};

// The outcome for one frame. `loops` may hold those of earlier keyframes that were held and are now confirmed.
struct Result {
  std::optional<std::int64_t> id, stamp_ns;
  std::string reason;
  std::vector<Loop> loops;
  std::vector<Candidate> candidates;
  std::vector<std::int64_t> expired;
  std::map<std::string, double> seconds;
  std::optional<Pose> pose, body_pose, correction;
  std::optional<Matrix6> covariance;
  std::optional<std::int64_t> origin;
  std::optional<Place> place;

  MSGPACK_DEFINE_MAP(id, stamp_ns, reason, loops, candidates, expired, seconds, pose, body_pose, correction,
                     covariance, origin, place)
};

// One session's body poses: in the map, and as odometry gave them (NaN where it gave none).
struct Trajectory {
  std::vector<std::int64_t> ids;
  std::vector<std::optional<std::int64_t>> stamps_ns;
  Poses poses, odometry;
  Numbers scales;  // From each keyframe's own units to the map's; 1 unless the odometry is monocular.

  MSGPACK_DEFINE_MAP(ids, stamps_ns, poses, odometry, scales)
};

// A fault in the set-up or the odometry. `message` says what was measured, and which setting mends it.
struct Diagnosis {
  std::string code, message;
  std::optional<double> value;

  MSGPACK_DEFINE_MAP(code, message, value)
};

struct Status {
  std::int64_t keyframes = 0, session = 0;
  bool read_only = false;
  int cameras = 0;
  std::optional<Pose> correction;
  std::vector<Diagnosis> diagnoses;

  MSGPACK_DEFINE_MAP(keyframes, session, read_only, cameras, correction, diagnoses)
};

}  // namespace loopclosure
