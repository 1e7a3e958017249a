# Two pods exchange checked RDMA traffic over the cluster's ordinary network. Their image has no
# Spindrift: an init container copies it in. See doc/containers.md.
#
#   podman build -f config/Containerfile -t spindrift build-bundle
#   podman build -f config/Containerfile -t application --target application build-bundle
#
# Put the images where the cluster finds them, write their names below, and then:
#
#   kubectl apply -f config/kubernetes.yaml
#   kubectl logs -f job/pingpong-client

# The client finds the server's own address through this. RDMA then goes from pod to pod, on UDP
# port 4791, so a network policy must allow that in both directions.
apiVersion: v1
kind: Service
metadata:
  name: pingpong-server
spec:
  clusterIP: None
  selector:
    app: pingpong-server
  ports:
    - name: setup
      port: 18515
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pingpong-server
spec:
  template:
    metadata:
      labels:
        app: pingpong-server
    spec:
      restartPolicy: OnFailure
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: spindrift
          emptyDir: {}
      initContainers:
        - name: spindrift
          image: spindrift
          imagePullPolicy: IfNotPresent
          command: [cp, -R, /opt/spindrift/., /spindrift]
          volumeMounts:
            - name: spindrift
              mountPath: /spindrift
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      containers:
        - name: pingpong
          image: application
          imagePullPolicy: IfNotPresent
          command: [/spindrift/bin/spindrift, run, --iface, eth0, --require-traffic, 1M, --]
          args: [ibv_rc_pingpong, -g, "0", -c]
          volumeMounts:
            - name: spindrift
              mountPath: /spindrift
              readOnly: true
          securityContext: *confined
---
# It fails, and is started again, until the server listens.
apiVersion: batch/v1
kind: Job
metadata:
  name: pingpong-client
spec:
  template:
    spec:
      restartPolicy: OnFailure
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: spindrift
          emptyDir: {}
      initContainers:
        - name: spindrift
          image: spindrift
          imagePullPolicy: IfNotPresent
          command: [cp, -R, /opt/spindrift/., /spindrift]
          volumeMounts:
            - name: spindrift
              mountPath: /spindrift
          securityContext: &also-confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      containers:
        - name: pingpong
          image: application
          imagePullPolicy: IfNotPresent
          command: [/spindrift/bin/spindrift, run, --iface, eth0, --require-traffic, 1M, --]
          args: [ibv_rc_pingpong, -g, "0", -c, pingpong-server]
          volumeMounts:
            - name: spindrift
              mountPath: /spindrift
              readOnly: true
          securityContext: *also-confined
