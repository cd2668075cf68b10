apiVersion: ENC[AES256_GCM,data:h9A=,iv:s+mFwFgPlXvCQbn+YB61fkjVDhn5dQo+LvaEM07Acpo=,tag:hop7QmHnDI+NMfO24qwNyg==,type:str]
kind: ENC[AES256_GCM,data:psbuG5o0,iv:8qvPKrASPUjdGcVvWe87lDAZpYiw+X29zFD5XnYGAHY=,tag:jzvg0mwH2MbECbKsvK7b+Q==,type:str]
metadata:
    name: ENC[AES256_GCM,data:/hzrxIi0,iv:KZIFOIpAPm5oMjiKkZY4NV2d/98V5uswb3amfxsl/v8=,tag:h5mD9/ljnaUIy8I5K9ejLA==,type:str]
stringData:
    #ENC[AES256_GCM,data:qRLS/eYAtC1b3Ar9idf9,iv:AQv5K62FjUUbtdI4n581yGVSB87W7JYDcUma/eIp6Ik=,tag:XsV/KoGpwJp3cl+6LX3sdA==,type:comment]
    TOKEN: ENC[AES256_GCM,data:9GxCGzJHdhiN,iv:XFiPGmEd1X/cD+BPsV3L6um/YLk3wAhR0SJXO1gzXT4=,tag:LOnUZ11pfFL7q/z7Rj9XAQ==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBPWDU2ZUZQNzkrVlBWeFRR
            TUhJZ0RSS1RPSVhJS1R0czdKQ0xtZ1ZRUkdRCno5ZVlZZUhhRmIwWWRHRGNOVjNX
            eWx3V25GZWpBakhJVVlMczc4bTR5bzAKLS0tIGVzcWJDMFl1am5obitpQlhvcVF0
            U2dDQXlqdHR4V2ZaL21Tc1ZyRGNURjQKcAuKomvZ9JRjYKVDeXaI5F8TSGMl1ptl
            D1/Vu03P5tDFAaOChru7jS7aUALORClWgIZ3uRIC5sad8QTu5Vr3Zg==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1h3a56eyt6qh0k3thnmcj2p928de6gcfp02mggzs0a39wsflc043quwkrr7
    lastmodified: "2026-12-31T14:16:55Z"
    mac: ENC[AES256_GCM,data:s3bygGQi0GrXg5/oZl4Hh3FoLxpCjRona2eMy9hbeu3luyJNeAIk2yDj+iogssg62RZ9TO5m2CtykuMx19UO250lUlQgYn1fH1xcHDrY1CP0MeanQUzI/ie/cF98p04rjD4RuyVLZnqrQ1EXXKNIcxcvO2SxXcnpfqtqUjnpFIo=,iv:Mr8O6IarlfmhANaRFKdiHrFi26Mbs3AteW7i0Zi7F4w=,tag:Q9BTUsJ+AlOQuPsFdhhT7g==,type:str]
    mac_only_encrypted: true
    unencrypted_suffix: _unencrypted
    version: 3.13.1
