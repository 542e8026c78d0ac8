"""A stand-in robot. It starts the node, plays a bag to it through the real client library, and saves what it hears.

Run as `robot.py PLAN.json`, and only inside a network namespace of its own.
"""

import json
import signal
import subprocess
import sys
import time
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import cv2
import numpy as np
import psutil
from mcap.reader import make_reader

HEARD = {
    "/loopclosure/loops": "nav_msgs/Odometry",
    "/loopclosure/body_loops": "nav_msgs/Odometry",
    "/loopclosure/loop_details": "diagnostic_msgs/DiagnosticStatus",
    "/loopclosure/pose": "geometry_msgs/PoseStamped",
    "/loopclosure/odometry": "nav_msgs/Odometry",
    "/loopclosure/path": "nav_msgs/Path",
    "/loopclosure/correction": "geometry_msgs/TransformStamped",
    "/loopclosure/place": "std_msgs/String",
    "/loopclosure/markers": "visualization_msgs/MarkerArray",
    "/diagnostics": "diagnostic_msgs/DiagnosticArray",
    "/tf": "tf2_msgs/TFMessage",
}
PRIOR = "geometry_msgs/PoseWithCovarianceStamped"


def message_class(kind):
    return getattr(import_module(kind.split("/")[0] + ".msg"), kind.split("/")[-1])


class Ros2:
    def __init__(self, best_effort):
        import rclpy

        rclpy.init()
        self.node, self.best_effort = rclpy.create_node("robot"), best_effort
        self.executor = rclpy.executors.SingleThreadedExecutor()
        self.executor.add_node(self.node)

    def listen(self, topic, kind, callback):
        self.node.create_subscription(message_class(kind), topic, callback, 1000)

    def advertise(self, topic, kind):
        from rclpy.qos import QoSProfile

        reliability, durability = 2 if topic in self.best_effort else 1, 1 if topic == "/tf_static" else 2
        profile = QoSProfile(depth=200, reliability=reliability, durability=durability)
        publisher = self.node.create_publisher(message_class(kind), topic, profile)
        return publisher.publish, publisher.get_subscription_count

    def parse(self, data, kind):
        from rclpy.serialization import deserialize_message

        return deserialize_message(data, message_class(kind))

    def pause(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.executor.spin_once(left)


class Ros1:
    pause = staticmethod(time.sleep)

    def __init__(self, _best_effort):
        import rospy
        from rosbags.typesys import Stores, get_typestore
        from rosmaster.master import Master

        Master(11311).start()
        rospy.init_node("robot", disable_signals=True)
        self.rospy, self.types = rospy, get_typestore(Stores.ROS2_HUMBLE)

    def listen(self, topic, kind, callback):
        self.rospy.Subscriber(topic, message_class(kind), callback)

    def advertise(self, topic, kind):
        publisher = self.rospy.Publisher(topic, message_class(kind), latch=topic == "/tf_static", queue_size=200)
        return publisher.publish, publisher.get_num_connections

    def parse(self, data, kind):
        return message_class(kind)().deserialize(bytes(self.types.cdr_to_ros1(data, kind)))


def plain(value):
    """A message of either library as JSON, with stamps in nanoseconds."""
    if hasattr(value, "nanosec") or hasattr(value, "nsecs"):
        seconds, nanoseconds = (value.sec, value.nanosec) if hasattr(value, "sec") else (value.secs, value.nsecs)
        return seconds * 10**9 + nanoseconds
    if hasattr(value, "get_fields_and_field_types"):
        return {name: getattr(value, name) for name in value.get_fields_and_field_types()}
    if hasattr(value, "_slot_types"):
        return {name: getattr(value, name) for name in value.__slots__}
    return value[0] if isinstance(value, bytes) and len(value) == 1 else np.asarray(list(value)).tolist()


def script(ros, plan):
    """The (topic, kind, message) to publish, in order."""
    names = []
    with Path(plan["bag"]).open("rb") as file:
        for schema, channel, record in make_reader(file).iter_messages(plan["topics"]):
            message = ros.parse(record.data, schema.name)
            if channel.topic != plan["camera"]:
                yield channel.topic, schema.name, message
                continue
            if position := plan["initial_poses"].get(str(len(names))):
                prior = message_class(PRIOR)()
                point = prior.pose.pose.position
                point.x, point.y, point.z = map(float, position)
                yield "/initialpose", PRIOR, prior
            if plan["compressed"]:
                pixels = np.frombuffer(message.data, np.uint8).reshape(message.height, -1)
                jpeg = cv2.imencode(".jpg", pixels)[1].tobytes()
                packed = message_class("sensor_msgs/CompressedImage")(header=message.header, format="jpeg", data=jpeg)
                yield channel.topic + "/compressed", "sensor_msgs/CompressedImage", packed
            else:
                yield channel.topic, schema.name, message
            names.append(message.header)
            # A frontend names every other frame, five frames late.
            if plan["name_keyframes"] and len(names) > 5 and len(names) % 2 == 0:
                yield "/frontend/keyframes", "std_msgs/Header", names[-6]


def main(plan):
    ros = (Ros1, Ros2)[plan["version"] - 1](plan["best_effort"])
    heard = defaultdict(list)
    for topic, kind in HEARD.items():
        ros.listen(topic, kind, lambda message, topic=topic: heard[topic].append(message))
    messages = list(script(ros, plan))
    ports = {topic: ros.advertise(topic, kind) for topic, kind in {one[0]: one[1] for one in messages}.items()}
    node = subprocess.Popen([sys.executable, "-m", "loopclosure", "node", *plan["arguments"]])

    def wait(condition, meanwhile=lambda: None):
        while node.poll() is None and not condition():
            meanwhile()
            ros.pause(0.1)

    def status():
        latest = heard["/diagnostics"][-1].status[0] if heard["/diagnostics"] else None
        return latest and (latest.message, [entry.value for entry in latest.values])

    def is_idle():
        before, count = status(), len(heard["/diagnostics"])
        wait(lambda: len(heard["/diagnostics"]) > count + 1)
        return status() == before

    def cpu_seconds():
        return sum(psutil.Process(node.pid).cpu_times()[:2]) if node.poll() is None else None

    def stand_still():
        """Repeat the first moment, as a camera runs before its subscribers start."""
        for topic in ports.keys() - {"/frontend/keyframes"}:
            ports[topic][0](next(message for name, _, message in messages if name == topic))

    wait(lambda: status() and all(count() for _, count in ports.values()), stand_still if plan["still"] else bool)
    ros.pause(0.5)
    heard["cpu_seconds"].append(cpu_seconds())
    for topic, _, message in messages:
        if topic == "/initialpose":
            wait(is_idle)  # So that it is not about frames that are still queued.
        ports[topic][0](message)
        if topic.startswith(plan["camera"]):
            ros.pause(plan["period"])
        elif topic == "/initialpose":
            ros.pause(0.5)
    wait(is_idle)
    heard["cpu_seconds"].append(cpu_seconds())
    # However far the node fell behind, it now knows the correction for the last pose.
    for topic, _, message in [one for one in messages if one[0] == "/odom"][-1:]:
        ports[topic][0](message)
        ros.pause(0.5)
    node.send_signal(signal.SIGINT)
    wait(bool)
    ros.pause(0.3)
    Path(plan["out"]).write_text(json.dumps(heard, default=plain))
    sys.exit(node.returncode)


main(json.loads(Path(sys.argv[1]).read_text()))
