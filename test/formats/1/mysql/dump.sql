CREATE TABLE `fencepost_buckets` (
  `id` int(11) NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=ascii COLLATE=ascii_bin ROW_FORMAT=DYNAMIC;
INSERT INTO `fencepost_buckets` VALUES
(0),
(1),
(2),
(3),
(4),
(5),
(6),
(7),
(8),
(9),
(10),
(11),
(12),
(13),
(14),
(15),
(16),
(17),
(18),
(19),
(20),
(21),
(22),
(23),
(24),
(25),
(26),
(27),
(28),
(29),
(30),
(31);
CREATE TABLE `fencepost_claims` (
  `lease` char(24) NOT NULL,
  `seq` bigint(20) NOT NULL,
  `name` varbinary(512) NOT NULL,
  `mode` tinyint(4) NOT NULL,
  `token` bigint(20) NOT NULL AUTO_INCREMENT,
  `slots` bigint(20) NOT NULL,
  `memo` varbinary(1024) NOT NULL,
  `since` bigint(20) NOT NULL,
  PRIMARY KEY (`lease`,`seq`),
  KEY `queues` (`name`,`mode`,`token`),
  KEY `tokens` (`token`)
) ENGINE=InnoDB AUTO_INCREMENT=28 DEFAULT CHARSET=ascii COLLATE=ascii_bin ROW_FORMAT=DYNAMIC;
INSERT INTO `fencepost_claims` VALUES
('4563873a132f6dfeb3f79f01',1,0x6A6F62,0,6,0,0x77616974696E67,1798901153504),
('ec96dc3b68731692690dbab8',1,0x6A6F62,0,3,0,0x686F6C64696E67,1798901153332),
('ec96dc3b68731692690dbab8',2,0x706F6F6C,2,4,2,'',1798901153333),
('ec96dc3b68731692690dbab8',3,0x7265706F7274732FC3A92031303025,1,5,0,'',1798901153334);
CREATE TABLE `fencepost_fences` (
  `name` varbinary(512) NOT NULL,
  `token` bigint(20) NOT NULL,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=ascii COLLATE=ascii_bin ROW_FORMAT=DYNAMIC;
INSERT INTO `fencepost_fences` VALUES
(0x6163636F756E74,27);
CREATE TABLE `fencepost_format` (
  `version` int(11) NOT NULL,
  PRIMARY KEY (`version`)
) ENGINE=InnoDB DEFAULT CHARSET=ascii COLLATE=ascii_bin ROW_FORMAT=DYNAMIC;
INSERT INTO `fencepost_format` VALUES
(1);
CREATE TABLE `fencepost_gates` (
  `lease` char(24) NOT NULL,
  `floor_seq` bigint(20) NOT NULL,
  PRIMARY KEY (`lease`)
) ENGINE=InnoDB DEFAULT CHARSET=ascii COLLATE=ascii_bin ROW_FORMAT=DYNAMIC;
INSERT INTO `fencepost_gates` VALUES
('4563873a132f6dfeb3f79f01',0),
('ec96dc3b68731692690dbab8',0);
CREATE TABLE `fencepost_leases` (
  `id` char(24) NOT NULL,
  `label` blob NOT NULL,
  `lease_ms` bigint(20) NOT NULL,
  `beat` bigint(20) NOT NULL AUTO_INCREMENT,
  `renewed_at` bigint(20) NOT NULL,
  `owner_stamp` bigint(20) NOT NULL,
  `ended` tinyint(4) NOT NULL,
  `revoked` mediumtext NOT NULL,
  PRIMARY KEY (`id`),
  KEY `beats` (`beat`)
) ENGINE=InnoDB AUTO_INCREMENT=5 DEFAULT CHARSET=ascii COLLATE=ascii_bin ROW_FORMAT=DYNAMIC;
INSERT INTO `fencepost_leases` VALUES
('4563873a132f6dfeb3f79f01',0x6465616420776169746572,10000,4,1798901153498,1798901153496,0,''),
('ec96dc3b68731692690dbab8',0x6465616420686F6C646572,10000,3,1798901153325,1798901153322,0,'');
CREATE TABLE `fencepost_marks` (
  `name` varbinary(512) NOT NULL,
  `expires_at` bigint(20) NOT NULL,
  PRIMARY KEY (`name`),
  KEY `expiry` (`expires_at`)
) ENGINE=InnoDB DEFAULT CHARSET=ascii COLLATE=ascii_bin ROW_FORMAT=DYNAMIC;
INSERT INTO `fencepost_marks` VALUES
(0x6D6967726174652FC3A92031303025,3376781153147);
