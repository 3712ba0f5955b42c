# The pods of TestKubernetes, which fills in the tokens.
apiVersion: v1
kind: PodList
items:
  - metadata: {name: pair, annotations: {io.grantfs.grant: CLOSED, io.grantfs.agent: builder}}
    spec:
      runtimeClassName: grantfs
      restartPolicy: Never
      initContainers:
        - {name: first, image: busybox:1.37, command: [sh, -ec, "echo prepared > outputs/init; echo scratch > tmp/note; echo 0 > /mine"]}
      containers:
        - name: server
          image: busybox:1.37
          command: [sh, -ec, "echo 1 > /mine; httpd -p 8080 -h tmp; until [ -e tmp/done ]; do sleep 0.1; done"]
        - name: client
          image: busybox:1.37
          securityContext: {runAsUser: 1000}
          command:
            - sh
            - -ec
            - |
              until wget -qO outputs/fetched http://localhost:8080/note; do sleep 0.1; done
              ls /sys/class/net > outputs/interfaces
              ls src > outputs/visible
              echo 2 > /tmp/mine
              touch tmp/done

  - metadata: {name: volumes, labels: {colour: green}, annotations: {io.grantfs.grant: CLOSED, io.grantfs.agent: builder}}
    spec:
      runtimeClassName: grantfs
      restartPolicy: Never
      hostNetwork: true
      initContainers:
        - {name: fill, image: busybox:1.37, command: [sh, -ec, "echo shared > /e/f"], volumeMounts: [{name: empty, mountPath: /e}]}
      containers:
        - name: main
          image: busybox:1.37
          command:
            - sh
            - -ec
            - |
              echo $(cat /e/f /c/greeting /part /d/labels /h/data) > outputs/volumes
              cut -d ' ' -f 2 /proc/mounts > outputs/mounts
              ls /sys/class/net > outputs/host-interfaces
              echo farewell > /dev/termination-log
          volumeMounts:
            - {name: empty, mountPath: /e}
            - {name: config, mountPath: /c}
            - {name: config, mountPath: /part, subPath: greeting}
            - {name: downward, mountPath: /d}
            - {name: listed, mountPath: /h, readOnly: true}
      volumes:
        - {name: empty, emptyDir: {}}
        - {name: config, configMap: {name: settings}}
        - {name: downward, downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}}
        - {name: listed, hostPath: {path: /var/lib/listed}}

  - metadata: {name: shifted, annotations: {io.grantfs.grant: CLOSED, io.grantfs.agent: builder}}
    spec:
      runtimeClassName: grantfs
      restartPolicy: Never
      hostUsers: false
      containers:
        - {name: main, image: busybox:1.37, command: [sh, -ec, IN_USER_NAMESPACE]}

  - metadata: {name: tuned, annotations: {io.grantfs.grant: CLOSED, io.grantfs.agent: builder}}
    spec:
      runtimeClassName: grantfs-tuned
      containers:
        - {name: main, image: busybox:1.37, command: [sleep, inf]}

  - metadata: {name: closed, annotations: {io.grantfs.grant: CLOSED, io.grantfs.agent: builder}}
    spec: &probed
      runtimeClassName: grantfs
      containers:
        - name: exec
          image: busybox:1.37
          command: [httpd, -f, -p, "8080"]
          readinessProbe: {periodSeconds: 2, timeoutSeconds: 20, exec: {command: [wget, -qO-, "http://localhost:8080/src/a"]}}
        - name: http
          image: busybox:1.37
          command: [sleep, inf]
          readinessProbe: {periodSeconds: 1, timeoutSeconds: 20, httpGet: {port: 8080, path: /src/a}}
        - name: tcp
          image: busybox:1.37
          command: [sleep, inf]
          readinessProbe: {periodSeconds: 1, timeoutSeconds: 20, tcpSocket: {port: 8080}}

  - metadata: {name: open, labels: {app: open}, annotations: {io.grantfs.grant: OPEN, io.grantfs.agent: builder}}
    spec: *probed

  - metadata: {name: restarts, annotations: {io.grantfs.grant: CLOSED, io.grantfs.agent: builder}}
    spec:
      runtimeClassName: grantfs
      restartPolicy: OnFailure
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -ec, "echo try >> tmp/tries; cp tmp/tries /tries; cp tmp/tries outputs/tries; [ $(wc -l < tmp/tries) = 2 ]"]

  - metadata: {name: deleted, annotations: {io.grantfs.grant: CLOSED, io.grantfs.agent: builder}}
    spec:
      runtimeClassName: grantfs
      containers:
        - {name: main, image: busybox:1.37, command: [sh, -ec, "trap 'echo last words > outputs/slow; exit 0' TERM; sleep inf & wait"]}

  - metadata: {name: revoked, annotations: {io.grantfs.grant: DOOMED, io.grantfs.agent: builder}}
    spec:
      runtimeClassName: grantfs
      containers:
        - {name: main, image: busybox:1.37, command: [sleep, inf]}

  - metadata: {name: crashed, annotations: {io.grantfs.grant: CLOSED, io.grantfs.agent: builder}}
    spec:
      runtimeClassName: grantfs
      restartPolicy: Never
      containers:
        - {name: main, image: busybox:1.37, command: [sleep, inf]}

  - metadata:
      name: lifted
      namespace: other
      annotations: {io.grantfs.grant: CLOSED, io.grantfs.agent: builder, io.kubernetes.cri.sandbox-namespace: default}
    spec: &plain
      runtimeClassName: grantfs
      restartPolicy: Never
      containers:
        - &main {name: main, image: busybox:1.37, command: [touch, outputs/refused]}

  - metadata: {name: no-grant}
    spec: *plain

  - metadata: {name: secret, annotations: {io.grantfs.grant: CLOSED, io.grantfs.agent: builder}}
    spec:
      runtimeClassName: grantfs
      restartPolicy: Never
      containers:
        - {<<: *main, volumeMounts: [{name: key, mountPath: /key}]}
      volumes:
        - {name: key, secret: {secretName: key}}

  - metadata: {name: privileged, annotations: {io.grantfs.grant: CLOSED, io.grantfs.agent: builder}}
    spec:
      runtimeClassName: grantfs
      restartPolicy: Never
      containers:
        - {<<: *main, securityContext: {privileged: true}}

  - metadata: {name: shared-processes, annotations: {io.grantfs.grant: CLOSED, io.grantfs.agent: builder}}
    spec: {<<: *plain, shareProcessNamespace: true}

  - metadata: {name: host-ipc, annotations: {io.grantfs.grant: CLOSED, io.grantfs.agent: builder}}
    spec: {<<: *plain, hostIPC: true}

  - metadata: {name: host-network, annotations: {io.grantfs.grant: OPEN, io.grantfs.agent: builder}}
    spec: {<<: *plain, hostNetwork: true}
