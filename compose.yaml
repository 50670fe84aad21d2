# pgc-edge and an MQTT broker. It needs a folder `site` and a file `.env`; see docs/devices.md.
name: pgc

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

services:
  pgc:
    <<: *confined
    build: {context: ., dockerfile: Containerfile}
    init: true
    hostname: localhost  # for the address that `pgc address` prints
    depends_on: [broker]
    env_file: .env
    environment:
      PGC_MQTT: mqtt://pgc:${MQTT_PASSWORD:?set it in .env}@broker/pgc
    ports: ["${LISTEN:-127.0.0.1}:8080:8080"]
    volumes:
      - ./site:/etc/pgc:ro
      - state:/var/lib/pgc
      - cache:/var/cache/pgc
    stop_grace_period: 1m  # for the last save
    # For a local camera and microphone. The image's user is in Debian's groups video and audio;
    # if your host numbers them otherwise, list its numbers under group_add.
    # devices: [/dev/video0, /dev/snd]
    # For an NVIDIA GPU, with the build arguments BASE and INSTALL:
    # gpus: all

  broker:
    <<: *confined
    image: eclipse-mosquitto:2
    user: "1883:1883"
    environment:
      MQTT_PASSWORD: ${MQTT_PASSWORD:?set it in .env}
    # It stores nothing, as pgc-edge sends its retained messages again at each connection.
    entrypoint:
      - sh
      - -ec
      - |
        umask 077
        printf 'pgc:%s\n' "$$MQTT_PASSWORD" > /tmp/passwords
        mosquitto_passwd -U /tmp/passwords
        printf 'listener 1883\nallow_anonymous false\npassword_file /tmp/passwords\n' > /tmp/conf
        exec mosquitto -c /tmp/conf
    ports: ["${LISTEN:-127.0.0.1}:1883:1883"]

volumes:
  state:
  cache:
