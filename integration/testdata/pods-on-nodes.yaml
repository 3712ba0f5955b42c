# The pods of TestKubernetesNodes, which fills in the token.
apiVersion: v1
kind: PodList
items:
  - metadata: {name: waiting, annotations: &granted {io.grantfs.grant: TOKEN, io.grantfs.agent: builder}}
    spec:
      runtimeClassName: grantfs
      nodeName: second
      containers:
        - {name: main, image: busybox:1.37, command: [sleep, inf]}

  # An init container, a sidecar that never ends, and a container that fails once.
  - metadata: {name: steps, annotations: *granted}
    spec:
      runtimeClassName: grantfs
      nodeName: second
      restartPolicy: OnFailure
      terminationGracePeriodSeconds: 1
      initContainers:
        - name: prepare
          image: busybox:1.37
          securityContext: {runAsUser: 1000}
          workingDir: /tmp
          command: [sh, -ec, "echo prepared > mine; cp /workspace/src/a /workspace/outputs/input"]
        - {name: server, image: busybox:1.37, restartPolicy: Always, command: [httpd, -f, -p, "8080", -h, outputs]}
      containers:
        - name: main
          image: busybox:1.37
          command:
            - sh
            - -ec
            - |
              echo try >> tmp/tries
              cp tmp/tries /tries
              echo private > ~/.login
              [ $(wc -l < tmp/tries) = 2 ]
              until wget -qO outputs/result http://localhost:8080/input; do sleep 0.1; done
