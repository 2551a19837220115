# shellcheck shell=bash
# What the `kafka` and `kafka3` servers share: the jars, certificates, and starting a node.

apt_install java default-jre-headless
apt_install kcat kcat
apt_install openssl openssl

kafka_fetch() {
  apt_install mvn maven
  mvn -q -B -f "$SERVERS/kafka.pom.xml" dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$jars"
  printf '%s\n' appender.out.type=Console appender.out.name=out appender.out.target=SYSTEM_ERR \
    appender.out.layout.type=PatternLayout 'appender.out.layout.pattern=%d %p %m%n' \
    rootLogger.level=WARN rootLogger.appenderRef.out.ref=out \
    logger.server.name=kafka.server.KafkaRaftServer logger.server.level=INFO >"$jars/log4j2.properties"
}

mkdir -p "${CACHE%/*}/kafka"
jars=${CACHE%/*}/kafka/jars-$(cksum <"$SERVERS/kafka.pom.xml" | cut -d' ' -f1)
cached "$jars" kafka_fetch

# The default flags favour a quick start. A benchmark sets KAFKA_JVM to favour throughput.
read -ra jvm <<<"${KAFKA_JVM:--Xmx384m -XX:TieredStopAtLevel=1}"
java=(java "${jvm[@]}" -XX:+UseSerialGC -XX:-UsePerfData -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote
  -Djava.net.preferIPv4Stack=true -Dlog4j2.configurationFile="$jars/log4j2.properties" -cp "$jars/*")

# Makes an authority with a server and a client certificate, and a stranger that it has not signed.
kafka_certificates() (
  cd "$STATE"
  exec 2>openssl.log
  certify() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
      -subj "/CN=$1" -keyout "$1.key" -out "$1.pem" "${@:2}"
  }
  signed=(-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE)
  certify ca
  certify stranger
  certify client "${signed[@]}"
  certify server "${signed[@]}" -addext subjectAltName=IP:127.0.0.1
  openssl pkcs12 -export -in server.pem -inkey server.key -passout pass:test-secret -out server.p12
)

# kafka_node ID NODES CONTROLLER_PORTS LISTENERS: formats and starts a node, with further properties
# from standard input.
kafka_node() {
  local id=$1 nodes=$2 ports voters=() index
  read -ra ports <<<"$3"
  for index in "${!ports[@]}"; do voters+=("$((index + 1))@127.0.0.1:${ports[index]}"); done
  # Topics are made on first use, as on most clusters, so that a test sees if a client causes that.
  cat - /dev/fd/3 >"$STATE/node$id.properties" 3<<PROPERTIES
process.roles=broker,controller
node.id=$id
controller.quorum.voters=$(IFS=,; echo "${voters[*]}")
listeners=$4,CONTROLLER://127.0.0.1:${ports[id - 1]}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,PROXIED:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
log.dirs=$STATE/data$id
auto.create.topics.enable=true
default.replication.factor=$nodes
min.insync.replicas=$((nodes / 2 + 1))
offsets.topic.replication.factor=$nodes
offsets.topic.num.partitions=3
transaction.state.log.replication.factor=$nodes
transaction.state.log.min.isr=$((nodes / 2 + 1))
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=5000
log.cleaner.dedupe.buffer.size=8388608
log.cleaner.backoff.ms=500
log.segment.delete.delay.ms=1000
log.index.size.max.bytes=1048576
num.network.threads=2
num.io.threads=4
PROPERTIES
  # Each cluster has its own id, as cursors and clients tell clusters apart by it.
  "${java[@]}" kafka.tools.StorageTool format -c "$STATE/node$id.properties" \
    -t "$(printf 'ackline-%08d' "${ports[0]}" | base64 | tr -d =)" \
    --add-scram 'SCRAM-SHA-256=[name=test,password=test-secret]' \
    --add-scram 'SCRAM-SHA-512=[name=test,password=test-secret]' >"$STATE/node$id.format" 2>&1 ||
    die "cannot format node$id: $(cat "$STATE/node$id.format")"
  spawn "node$id" "${java[@]}" kafka.Kafka "$STATE/node$id.properties"
}

kafka_await() {
  await "node$1" grep -q 'Kafka Server started' "$STATE/node$1.log"
}
