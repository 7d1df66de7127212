"""Varied made-up lessons and queries, the same for every run."""

import random

ENGLISH = {
    "who": """customer guest seller driver nurse student tenant analyst recruiter traveller
        supplier editor manager patient buyer""",
    "verb": """cancel renew export merge transfer schedule approve split upgrade restore verify
        archive reprint share translate compare pause rename dispute estimate""",
    "what": """invoice booking warranty payslip shipment subscription contract ticket voucher
        prescription report timesheet lease policy certificate budget playlist mortgage
        licence survey receipt dashboard calendar claim quote""",
    "kind": """overdue shared foreign duplicate expired draft monthly signed partial corporate
        damaged urgent prepaid locked annual""",
    "when": """offline overnight abroad twice retroactively anonymously manually early jointly
        remotely""",
}
CHINESE = {
    "who": "客户 住客 商家 司机 护士 学生 租户 分析师 招聘专员 旅客 供应商 编辑 经理 患者 买家",
    "verb": "取消 续订 导出 合并 转移 预约 审批 拆分 升级 恢复 核验 归档 补打 分享 翻译 对比 暂停 改名 申诉 估算",
    "what": """发票 订单 保修单 工资条 运单 会员 合同 工单 优惠券 处方 报表 考勤表 租约 保单 证书
        预算 歌单 房贷 执照 问卷 收据 看板 日程 理赔 报价""",
    "kind": "逾期 共享 境外 重复 过期 草稿 月度 已签 部分 企业 破损 加急 预付 锁定 年度",
    "when": "离线 夜间 在国外 再次 事后 匿名 手动 提前 共同 远程",
}


def _slots(chance):
    words = CHINESE if chance.random() < 0.4 else ENGLISH
    return words is CHINESE, {
        name: chance.choice(choices.split()) for name, choices in words.items()
    }


def _distinct(count, seed, english, chinese):
    chance, texts = random.Random(seed), {}
    while len(texts) < count:
        is_chinese, slots = _slots(chance)
        texts[chance.choice(chinese if is_chinese else english).format(**slots)] = is_chinese, slots
    return texts


def lessons(count):
    problems = _distinct(
        count,
        1,
        [
            "A {who} wants to {verb} the {kind} {what} {when}",
            "The {who} failed to {verb} their {kind} {what} {when}",
        ],
        ["{who}想{when}{verb}{kind}{what}", "{who}{when}{verb}{kind}{what}时失败"],
    )
    advice = [
        "Look up the {what} and confirm that it is {kind} before you {verb} it",
        "先查询{what}，确认是{kind}状态后再{verb}",
    ]
    return [
        {"problem": p, "right_action": advice[chinese].format(**slots)}
        for p, (chinese, slots) in problems.items()
    ]


def queries(count):
    return list(
        _distinct(
            count,
            2,
            [
                "How can I {verb} my {kind} {what} {when}?",
                "I am a {who} and need to {verb} this {kind} {what}, is that possible?",
            ],
            ["请问怎么{when}{verb}我的{kind}{what}？", "我是{who}，这份{kind}{what}还能{verb}吗？"],
        )
    )
