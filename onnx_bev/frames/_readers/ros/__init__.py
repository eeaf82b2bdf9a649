"""ROS 1 bags, ROS 2 bags and `.mcap` files. Importing these modules needs `rosbags`."""
