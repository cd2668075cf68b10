# For the shop.
apiVersion: v1
kind: Secret
metadata:
    name: stripe
    labels:
        paid: "yes"
        tier: "1"
    creationTimestamp: null
immutable: true
data:
    BINARY: ENC[AES256_GCM,data:Le67LQ==,iv:PJh0Fvo3N2ZaiLEA0419ybVNP4scl4gh307xZjXZvC8=,tag:2CtioGHvahjQAVBD0CvDyA==,type:str]
stringData:
    TOKEN: ENC[AES256_GCM,data:m55jTzPJk4NP,iv:fu8dCLVyDoI7QAnMpxqPu9uu8CTJf2zRWj0xSFSsy0E=,tag:GwhyjIFcNm7TGqxXWuCH5Q==,type:str]
    EMPTY: ""
    PORT: ENC[AES256_GCM,data:eKJBmg==,iv:QUPXLqvIQVrhn1Ujw3l+3L8Os94T465Q2PzEWkNOe3I=,tag:uXyqY7341skPs8iFxGXpPQ==,type:int]
    DEBUG: ENC[AES256_GCM,data:G8VpxA==,iv:N/rMPPON3Bb6efVvFAAWKG7agRhlxHsMVBzVaYP156Q=,tag:W8ZewUaQ1fPGXyGoekXYuQ==,type:bool]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBBSmRTczJGZHNuYXZqZ1I3
            TmgwOGlWcWdPQjNoZHZMR1RaMTRCRmlLRmo4Ci82Sk1EWm5XTDc4VFFCQ1FlM09k
            aEdUOGZ1UnM5cW9wRC8waDFnKzQ1MzAKLS0tIE10ZWQ3ZzYwbk56OTgrVW1lUlc2
            THZ6NXA1OWpFL3F3OGFqTFoyRGJOaVUKGASWdiqXflfzvOn8+b+HYMkqGebIpwx4
            HfaxQZc0VDAGQ/VUg88ruRQs0Q9BGsoxPvRktFgnPo9xJ384KO8v9g==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1h3a56eyt6qh0k3thnmcj2p928de6gcfp02mggzs0a39wsflc043quwkrr7
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2026-12-31T14:16:55Z"
    mac: ENC[AES256_GCM,data:JAG5eqncYjPqCR8gFdcevJkIMjALqM/gymNhQpb/b4x9hGFU432CUa51OJ7Iwpn51dFQVcnh3wkDpiiyjkEL48Ver1T9DIJ0B0y/j+FSOnI29D5L/VScT0jrkkdeMmrlmTOduKPrH+jggmBF6X72cnwusv9VoIGS1CBm40FIudQ=,iv:pa44WhHzXm8cixHRqCxbqDKVOW4BzXa2t3ESyzShp2g=,tag:TgjQouy70awuWPoWQ/D/Yw==,type:str]
    version: 3.13.1
---
kind: Secret
metadata:
    name: mail
stringData:
    PASSWORD: ENC[AES256_GCM,data:1iEGg5Oh,iv:6UWu8nMZ4NAa4wIOS1qWe5+lnXbivsw6CGaesPrDjWs=,tag:aiKcxlABkkBJIZVD46FaBw==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBBSmRTczJGZHNuYXZqZ1I3
            TmgwOGlWcWdPQjNoZHZMR1RaMTRCRmlLRmo4Ci82Sk1EWm5XTDc4VFFCQ1FlM09k
            aEdUOGZ1UnM5cW9wRC8waDFnKzQ1MzAKLS0tIE10ZWQ3ZzYwbk56OTgrVW1lUlc2
            THZ6NXA1OWpFL3F3OGFqTFoyRGJOaVUKGASWdiqXflfzvOn8+b+HYMkqGebIpwx4
            HfaxQZc0VDAGQ/VUg88ruRQs0Q9BGsoxPvRktFgnPo9xJ384KO8v9g==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1h3a56eyt6qh0k3thnmcj2p928de6gcfp02mggzs0a39wsflc043quwkrr7
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2026-12-31T14:16:55Z"
    mac: ENC[AES256_GCM,data:JAG5eqncYjPqCR8gFdcevJkIMjALqM/gymNhQpb/b4x9hGFU432CUa51OJ7Iwpn51dFQVcnh3wkDpiiyjkEL48Ver1T9DIJ0B0y/j+FSOnI29D5L/VScT0jrkkdeMmrlmTOduKPrH+jggmBF6X72cnwusv9VoIGS1CBm40FIudQ=,iv:pa44WhHzXm8cixHRqCxbqDKVOW4BzXa2t3ESyzShp2g=,tag:TgjQouy70awuWPoWQ/D/Yw==,type:str]
    version: 3.13.1
